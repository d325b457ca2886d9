#include "topologies/values.h"

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

std::string Describe(const Node& node) {
  if (node.kind == Node::Kind::kList) return "a list";
  if (node.kind == Node::Kind::kMap) return "a map";
  return node.kind == Node::Kind::kNull ? "nothing" : Format("\"{}\"", Excerpt(node.text));
}

std::string UnknownKey(std::string_view key, const std::vector<std::string_view>& keys) {
  const std::string unknown = Format("unknown key \"{}\"", Excerpt(key));
  if (keys.empty()) return unknown + "; there are no options here";
  const std::vector<std::string> known(keys.begin(), keys.end());
  return Format("{}{}; the keys here are: {}", unknown, DidYouMean(key, known), Join(known));
}

}  // namespace

Result<size_t> ParseChoice(std::string_view text, std::span<const std::string_view> choices) {
  auto found = std::ranges::find(choices, text);  // A plugin's choices may differ only in case.
  if (found == choices.end()) found = std::ranges::find(choices, LowerCase(text), LowerCase);
  if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
  const std::vector<std::string> known(choices.begin(), choices.end());
  return Fail(Code::kInvalid, "\"{}\" is not a choice{}; the choices are: {}", Excerpt(text),
              DidYouMean(text, known), Join(known));
}

Result<uint64_t> ParseCount(std::string_view text, uint64_t min, uint64_t max) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  const std::string_view rest(end, text.end());  // Programs that write JSON may spell 3 as 3.0.
  const bool whole = error == std::errc() && (rest.empty() || rest == ".0");
  if (whole && count >= min && count <= max) return count;
  return Fail(Code::kInvalid, "expected a whole number from {} to {}, found \"{}\"", min, max,
              Excerpt(text));
}

bool Value::Has(std::string_view key) const {
  return Is(Node::Kind::kMap) && std::ranges::any_of(node_->entries, [&](const MapEntry& entry) {
           return entry.key->text == key;
         });
}

Value Value::Find(std::string_view key) const {
  const Node* found = nullptr;
  for (size_t i = 0; Is(Node::Kind::kMap) && i < node_->entries.size(); ++i) {
    const auto& [name, value] = node_->entries[i];
    if (name->text == key && value->kind != Node::Kind::kNull) found = value.get();
  }
  return {found, std::string(key), *problems_};
}

void Value::Report(std::string_view message) const {
  problems_->Report(position(), "{}{}{}", label_, label_.empty() ? "" : ": ", message);
}

void Value::Expected(std::string_view what) const {
  if (node_ == nullptr) return;
  std::string_view hint;
  if (Has("param")) hint = "; a param stands only in env, template, workspace and headers";
  if (Has("secret")) hint = "; a secret stands only in headers, and in an agent's `secrets`";
  Report(Format("expected {}, found {}{}", what, Describe(*node_), hint));
}

std::optional<std::string> Value::Text(std::string_view expected) const {
  if (!Is(Node::Kind::kScalar) && (!Is(Node::Kind::kNull) || node_->text.empty())) {
    Expected(expected);
    return std::nullopt;
  }
  if (node_->text.find('\0') != std::string::npos) {
    Report("text cannot contain a NUL character");
    return std::nullopt;
  }
  return node_->text;
}

std::optional<bool> Value::Flag() const {
  const std::optional<std::string> written = Text("true or false");
  if (!written) return std::nullopt;
  const std::string text = LowerCase(*written);
  if (text == "true" || text == "yes" || text == "on") return true;
  if (text == "false" || text == "no" || text == "off") return false;
  Expected("true or false");
  return std::nullopt;
}

std::optional<uint64_t> Value::Count(uint64_t min, uint64_t max) const {
  const std::optional<std::string> text = Text("a whole number");
  return text ? Take(ParseCount(*text, min, max)) : std::nullopt;
}

std::optional<uint64_t> Value::Size(uint64_t min, uint64_t max) const {
  const std::optional<std::string> text = Text("a size such as 64KiB");
  const std::optional<uint64_t> size = text ? Take(ParseSize(*text)) : std::nullopt;
  if (!size || (*size >= min && *size <= max)) return size;
  Expected(*size < min ? "at least " + FormatSize(min) : "at most " + FormatSize(max));
  return std::nullopt;
}

std::optional<Duration> Value::Time(Duration min) const {
  const std::optional<std::string> text = Text("a duration such as 30s");
  const std::optional<Duration> time = text ? Take(ParseDuration(*text)) : std::nullopt;
  if (!time || *time >= min) return time;
  Expected("at least " + FormatDuration(min));
  return std::nullopt;
}

std::optional<size_t> Value::ChoiceIndex(std::span<const std::string_view> names) const {
  if (node_ == nullptr) return std::nullopt;
  const std::optional<std::string> text = Text("one of " + Join({names.begin(), names.end()}));
  return text ? Take(ParseChoice(*text, names)) : std::nullopt;
}

std::vector<Value> Value::List(std::string_view expected) const {
  std::vector<Value> items;
  if (Is(Node::Kind::kList)) {
    for (const NodePtr& item : node_->items) items.emplace_back(item.get(), label_, *problems_);
  } else if (!Is(Node::Kind::kNull)) {
    Expected(expected);
  }
  return items;
}

std::vector<Value> Value::OneOrMore() const {
  if (Is(Node::Kind::kScalar) || Is(Node::Kind::kMap)) return {*this};
  return List("a list");
}

std::vector<Member> Value::Members(std::string_view values) const {
  const std::string expected = Format("a list of names, or a map from names to {}", values);
  std::vector<Member> members;
  if (Is(Node::Kind::kList)) {
    const std::string item =
        Format("a name (for {}, write the section as a map, without dashes)", values);
    for (const Value& name : List(expected)) {
      if (name.Text(item)) members.push_back({name, Value(nullptr, "", *problems_)});
    }
  } else {
    for (const auto& [name, value] : Entries(expected)) {
      if (name.Text("a name")) members.push_back({name, value});
    }
  }
  return members;
}

std::vector<std::pair<Value, Value>> Value::Entries(std::string_view expected) const {
  std::vector<std::pair<Value, Value>> entries;
  if (Is(Node::Kind::kMap)) {
    for (const auto& [key, value] : node_->entries) {
      entries.emplace_back(Value(key.get(), label_, *problems_),
                           Value(value.get(), Excerpt(key->text), *problems_));
    }
  } else if (!Is(Node::Kind::kNull)) {
    Expected(expected);
  }
  return entries;
}

Fields Value::Map(const std::vector<std::string_view>& keys) const {
  Fields fields(*this, *problems_);
  if (Is(Node::Kind::kMap)) {
    for (const auto& [key, value] : node_->entries) {
      if (std::ranges::find(keys, key->text) != keys.end()) {
        fields.nodes_[key->text] = value.get();
      } else if (!problems_->full()) {
        problems_->Add(key->position, UnknownKey(key->text, keys));
      }
    }
  } else if (!Is(Node::Kind::kNull)) {
    Expected(keys.empty() ? "no options"
                          : "a map with keys from " + Join({keys.begin(), keys.end()}));
  }
  return fields;
}

Value Fields::operator[](std::string_view key) const {
  const auto found = nodes_.find(key);
  const bool missing = found == nodes_.end() || found->second->kind == Node::Kind::kNull;
  return {missing ? nullptr : found->second, std::string(key), *problems_};
}

Value Fields::Required(std::string_view key) const {
  const auto found = nodes_.find(key);
  if (found != nodes_.end()) return {found->second, std::string(key), *problems_};
  if (map_.Is(Node::Kind::kMap)) map_.Report(Format("\"{}\" is missing", key));
  return (*this)[key];
}

Fields Fields::Over(const Fields& defaults) const {
  Fields merged = *this;
  merged.nodes_.insert(defaults.nodes_.begin(), defaults.nodes_.end());
  return merged;
}

}  // namespace bulkhead::topologies
