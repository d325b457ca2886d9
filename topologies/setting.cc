#include "topologies/setting.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead {

Setting::Setting(std::string text, CodeLine at)
    : kind_(Kind::kText), at_(at), text_(std::move(text)) {}

Setting::Setting(std::initializer_list<Setting> items, CodeLine at)
    : kind_(Kind::kList), at_(at), items_(items) {}

Setting Setting::Map(std::initializer_list<std::pair<std::string, Setting>> entries, CodeLine at) {
  Setting map(nullptr, at);
  map.kind_ = Kind::kMap;
  for (const auto& [key, value] : entries) {
    map.items_.emplace_back(key, at);
    // A value in a pair would otherwise name a line of the standard library, where it was built.
    map.items_.emplace_back(value).at_ = at;
  }
  return map;
}

Setting Setting::Reference(const char* kind, std::string name, std::string prefix, CodeLine at) {
  Setting map(nullptr, at);
  map.Put(kind, Setting(std::move(name), at));
  if (!prefix.empty()) map.Put("prefix", Setting(std::move(prefix), at));
  return map;
}

Setting Setting::Param(std::string name, std::string prefix, CodeLine at) {
  return Reference("param", std::move(name), std::move(prefix), at);
}

Setting Setting::Secret(std::string name, std::string prefix, CodeLine at) {
  return Reference("secret", std::move(name), std::move(prefix), at);
}

std::string Setting::Spell(double number) { return Format("{}", number); }

Setting& Setting::Entry(const std::string& key, CodeLine at) {
  if (kind_ != Kind::kMap) *this = Map({}, at);
  for (auto it = items_.begin(); it != items_.end(); std::advance(it, 2)) {
    if (it->text_ == key) return *std::next(it);
  }
  items_.emplace_back(key, at);
  return items_.emplace_back(nullptr, at);
}

void Setting::Put(const std::string& key, Setting value) {
  Setting& entry = Entry(key, value.at_);
  entry = std::move(value);
}

void Setting::Append(Setting item) {
  if (kind_ != Kind::kList) items_.clear();
  kind_ = Kind::kList;
  items_.push_back(std::move(item));
}

void Setting::Write(std::string& json, std::vector<CodeLine>& lines) const {
  if (!lines.empty()) json += '\n';
  lines.push_back(at_);
  if (kind_ == Kind::kNull || kind_ == Kind::kText) {
    json += kind_ == Kind::kNull ? "null" : QuoteJson(text_, StrayBytes::kKeep);
    return;
  }
  const bool is_map = kind_ == Kind::kMap;
  json += is_map ? '{' : '[';
  size_t count = 0;
  for (const Setting& item : items_) {
    if (count > 0) json += is_map && count % 2 == 1 ? ':' : ',';
    ++count;
    item.Write(json, lines);
  }
  json += is_map ? '}' : ']';
}

}  // namespace bulkhead
