// Reads the key `params`, and the uses of a param.

#include "base/format.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::topologies {

Params::Params(const Value& section, const std::map<std::string, std::string>& given,
               uint64_t budget)
    : budget_(budget) {
  for (const Member& member : section.Members("defaults")) Declare(member, given);
  for (const auto& [name, value] : given) {
    if (section.exhausted()) break;
    if (!values_.contains(name)) section.Report("--param names an " + Unknown(name));
  }
}

void Params::Declare(const Member& member, const std::map<std::string, std::string>& given) {
  const std::string& name = member.name.node()->text;
  if (!IsName(name)) member.name.Report(NotAName(name));
  const auto [declared, added] = values_.try_emplace(name);
  if (!added) return;
  names_.push_back(name);

  const bool has_default = member.value && !member.value.Is(Node::Kind::kNull);
  if (has_default) declared->second = member.value.Text("a default value, or nothing");
  if (const auto found = given.find(name); found == given.end()) {
    if (has_default) return;
    member.name.Report(Format("{0} has no default; give it with --param {0}=VALUE", Excerpt(name)));
  } else if (!IsUtf8(found->second) || found->second.find('\0') != std::string::npos) {
    member.name.Report(Format("the value of --param {} is not UTF-8 text", Excerpt(name)));
  } else {
    declared->second = found->second;
  }
}

std::string Params::Unknown(const std::string& name) const {
  return Format("unknown param \"{}\"{}; {}", Excerpt(name), DidYouMean(name, names_),
                names_.empty() ? "declare it at the top, as in params: {NAME: DEFAULT}"
                               : "the params are: " + ListSome(names_));
}

std::optional<std::string> Params::Text(const Value& value, std::string_view expected) {
  if (!value.Is(Node::Kind::kMap)) return value.Text(expected);
  if (!value.Has("param")) {
    value.Expected(Format("{}, or {{param: NAME}}", expected));
    return std::nullopt;
  }
  const Fields fields = value.Map({"param", "prefix"});
  const std::string prefix = fields["prefix"].Text().value_or("");
  const Value use = fields.Required("param");
  const std::optional<std::string> name = use.Text("a name from `params`");
  if (!name || use.exhausted()) return std::nullopt;
  const auto found = values_.find(*name);
  if (found == values_.end()) {
    use.Report(Unknown(*name));
    return std::nullopt;
  }
  const std::optional<std::string>& text = found->second;
  if (!text) return std::nullopt;
  if (text->size() > budget_) {
    use.Report(Format("{} is too long to be used so often (limits.topology)", Excerpt(*name)));
    return std::nullopt;
  }
  budget_ -= text->size();
  return prefix + *text;
}

}  // namespace bulkhead::topologies
