#include "topologies/names.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::topologies {
namespace {

bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool IsNamePart(char c) { return IsLetter(c) || (c >= '0' && c <= '9') || c == '_' || c == '-'; }

}  // namespace

bool IsName(std::string_view text) {
  return !text.empty() && text.size() <= kLongestName && IsLetter(text[0]) &&
         std::ranges::all_of(text, IsNamePart);
}

std::string MakeName(std::string_view text) {
  std::string name;
  bool gap = false;
  for (const char c : text) {
    if (IsNamePart(c)) {
      if (gap && !name.empty()) name += '-';
      name += c;
    }
    gap = !IsNamePart(c);
  }
  if (name.empty()) return "team";
  return (IsLetter(name[0]) ? name : "team-" + name).substr(0, kLongestName);
}

std::string NotAName(std::string_view text) {
  return Format(
      "\"{}\" is not a valid name; use a letter, then letters, digits, _ and -, at most {} in all, "
      "as in {}",
      Excerpt(text), kLongestName, MakeName(text));
}

bool IsVariableName(std::string_view text) {
  return !text.empty() && (IsLetter(text[0]) || text[0] == '_') &&
         std::ranges::all_of(text, [](char c) { return c != '-' && IsNamePart(c); });
}

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string ListSome(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 20;
  std::vector<std::string> listed;
  for (const std::string& name : names) {
    if (listed.size() == kMostListed) {
      return Format("{} and {} more", Join(listed), names.size() - kMostListed);
    }
    listed.push_back(Excerpt(name));
  }
  return Join(listed);
}

std::string_view NameOf(Durability durability) {
  return kDurabilityNames.at(static_cast<size_t>(durability));
}
std::string_view NameOf(SandboxKind kind) {
  return kind == SandboxKind::kProvider ? "provider" : kSandboxNames.at(static_cast<size_t>(kind));
}
std::string_view NameOf(Meter meter) { return kMeterNames.at(static_cast<size_t>(meter)); }

std::vector<std::string> KindsOf(const Agent& agent) {
  if (agent.external) return {std::string(kExternal)};
  std::vector<std::string> kinds;
  kinds.reserve(agent.providers.size() + 1);
  for (const ProviderChoice& choice : agent.providers) kinds.push_back(choice.kind);
  if (agent.sandbox != SandboxKind::kProvider) kinds.emplace_back(NameOf(agent.sandbox));
  return kinds;
}

}  // namespace bulkhead::topologies
