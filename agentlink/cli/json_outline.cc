#include "agentlink/cli/json_outline.h"

#include <algorithm>
#include <string>

namespace bulkhead::cli {
namespace {

std::string_view WithoutJsonSpace(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Gives `visit` each whole part between the commas of the outermost brackets, which `text` starts
// with. Returns whether it also ends with them.
template <class Visit>
bool VisitJsonParts(std::string_view text, const Visit& visit) {
  size_t depth = 0;
  size_t start = 1;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char sign = text[i];
    if (sign == '"') quoted = !quoted;
    if (quoted && sign == '\\') ++i;
    if (quoted) continue;
    if (sign == '[' || sign == '{') ++depth;
    const bool closes = sign == ']' || sign == '}';
    if (depth == 1 && (closes || sign == ',')) {
      visit(WithoutJsonSpace(text.substr(start, i - start)));
      start = i + 1;
    }
    if (closes && --depth == 0) return i + 1 == text.size();
  }
  return false;
}

}  // namespace

std::optional<std::vector<std::string_view>> JsonItems(std::string_view text) {
  text = WithoutJsonSpace(text);
  std::vector<std::string_view> items;
  if (!text.starts_with('[') || !text.ends_with(']') ||
      !VisitJsonParts(text, [&](std::string_view item) { items.push_back(item); })) {
    return std::nullopt;
  }
  if (items.size() == 1 && items[0].empty()) items.clear();
  return items;
}

std::optional<std::string_view> JsonMember(std::string_view text, std::string_view key) {
  text = WithoutJsonSpace(text);
  if (!text.starts_with('{')) return std::nullopt;
  const std::string quoted_key = '"' + std::string(key) + '"';
  std::optional<std::string_view> value;
  VisitJsonParts(text, [&](std::string_view member) {
    if (!member.starts_with(quoted_key)) return;
    member = WithoutJsonSpace(member.substr(quoted_key.size()));
    if (member.starts_with(':')) value = WithoutJsonSpace(member.substr(1));
  });
  return value;
}

}  // namespace bulkhead::cli
