#include "agentlink/artifact/ignore.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include "base/text.h"

namespace bulkhead::artifact {
namespace {

constexpr std::string_view kAnyFolders = "**";

std::string_view WithoutTrailingSpaces(std::string_view line) {
  size_t kept = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == ' ') continue;
    if (line[i] == '\\') ++i;
    kept = i + 1;
  }
  return line.substr(0, kept);
}

// The length of the bracket expression that `glob` starts with, if it is closed.
std::optional<size_t> BracketLength(std::string_view glob) {
  const size_t first = glob.starts_with("[!") || glob.starts_with("[^") ? 2 : 1;
  for (size_t i = first; i < glob.size(); ++i) {
    if (glob[i] == ']' && i > first) return i + 1;
    if (glob[i] == '\\') {
      ++i;
    } else if (glob.substr(i).starts_with("[:")) {
      const size_t close = glob.find(']', i + 2);
      if (close != std::string_view::npos && close > i + 2 && glob[close - 1] == ':') i = close;
    }
  }
  return std::nullopt;
}

// Nothing for a glob that git never matches, though fnmatch might: one with an open bracket.
std::optional<std::vector<std::string>> SplitGlob(std::string_view glob) {
  std::vector<std::string> parts(1);
  while (!glob.empty()) {
    std::optional<size_t> length = glob[0] == '\\' ? 2 : 1;
    if (glob[0] == '[') length = BracketLength(glob);
    if (!length || *length > glob.size()) return std::nullopt;
    const std::string_view token = glob.substr(0, *length);
    if (token == "/" || token == "\\/") {
      parts.emplace_back();
    } else if (token != "*" || parts.back() != kAnyFolders) {
      parts.back() += token;
    }
    glob.remove_prefix(*length);
  }
  return parts;
}

bool Matches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// Only the latest ** is ever widened, which is enough and keeps the time quadratic.
bool Matches(std::span<const std::string> parts, std::span<const std::string> names) {
  size_t part = 0;
  size_t name = 0;
  size_t retry_part = 0;
  size_t retry_name = 0;
  while (name < names.size()) {
    if (part < parts.size() && parts[part] == kAnyFolders) {
      retry_part = ++part;
      retry_name = name;
    } else if (part < parts.size() && Matches(parts[part], names[name])) {
      ++part;
      ++name;
    } else if (retry_part > 0) {
      part = retry_part;
      name = ++retry_name;
    } else {
      return false;
    }
  }
  return part == parts.size();  // So a last ** stands for at least one name.
}

}  // namespace

IgnoreList IgnoreList::Parse(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  IgnoreList list;
  for (std::string& line : Split(text, '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.starts_with('#')) list.Add(WithoutTrailingSpaces(line));
  }
  return list;
}

void IgnoreList::Add(std::string_view pattern) {
  const bool negated = pattern.starts_with('!');
  if (negated) pattern.remove_prefix(1);
  const bool folders_only = pattern.ends_with('/');
  if (folders_only) pattern.remove_suffix(1);
  const bool anchored = pattern.find('/') != std::string_view::npos;
  if (pattern.starts_with('/')) pattern.remove_prefix(1);
  if (auto parts = SplitGlob(pattern); parts && !pattern.empty()) {
    patterns_.push_back({std::move(*parts), anchored, folders_only, negated});
  }
}

std::optional<bool> IgnoreList::Ignores(std::string_view path, bool is_folder) const {
  if (patterns_.empty()) return std::nullopt;
  const std::vector<std::string> names = Split(path, '/');
  const auto last = std::find_if(patterns_.rbegin(), patterns_.rend(), [&](const Pattern& pattern) {
    if (pattern.folders_only && !is_folder) return false;
    return pattern.anchored ? Matches(pattern.parts, names)
                            : Matches(pattern.parts.front(), names.back());
  });
  if (last == patterns_.rend()) return std::nullopt;
  return !last->negated;
}

void IgnoreStack::Push(std::string_view patterns, std::string_view folder) {
  if (patterns.empty()) return;
  innermost_ =
      std::make_shared<Level>(Level{IgnoreList::Parse(patterns), folder.size(), innermost_});
}

bool IgnoreStack::Ignores(std::string_view path, bool is_folder) const {
  for (const Level* level = innermost_.get(); level != nullptr; level = level->outer.get()) {
    const auto verdict = level->list.Ignores(path.substr(level->prefix), is_folder);
    if (verdict) return *verdict;
  }
  return false;
}

}  // namespace bulkhead::artifact
