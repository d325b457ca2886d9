#include "broker/secrets/dotenv.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/document.h"

namespace bulkhead::secrets {
namespace {

constexpr size_t kLargestFile = kMiB;
constexpr size_t kNotFound = std::string_view::npos;

// Text that was pasted from a web page has no-break spaces.
constexpr std::array<std::string_view, 3> kBlanks = {" ", "\t", "\xc2\xa0"};

// TrimFront and TrimBack return whether there was a blank to remove.
bool TrimFront(std::string_view& text) {
  const size_t size = text.size();
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
    }
  }
  return text.size() != size;
}

bool TrimBack(std::string_view& text) {
  const size_t size = text.size();
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text.size() != size;
}

std::string_view TakeUntil(std::string_view& rest, size_t end) {
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return taken;
}

// Returns what a backslash and `c` stand for between double quotes.
std::string Unescape(char c) {
  constexpr std::string_view kWritten = "nrt\"\\$`";
  constexpr std::string_view kMeant = "\n\r\t\"\\$`";
  if (const size_t at = kWritten.find(c); at != kNotFound) return {kMeant[at]};
  return c == '\n' ? "" : std::string{'\\', c};
}

Result<std::string> TakeQuoted(std::string_view& rest) {
  const char quote = rest[0];
  std::string value;
  for (size_t at = 1; at < rest.size(); ++at) {
    if (rest.substr(at).starts_with("'\\''") && quote == '\'') {  // As shells write a quote.
      value += quote;
      at += 3;
    } else if (rest[at] == quote) {
      rest.remove_prefix(at + 1);
      TrimFront(rest);
      if (rest.empty() || rest[0] == '\n' || rest[0] == '#') return value;
      return Error{Code::kInvalid, "only a comment may follow the value's closing quote"};
    } else if (rest[at] == '\\' && quote == '"' && at + 1 < rest.size()) {
      value += Unescape(rest[++at]);
    } else {
      value += rest[at];
    }
  }
  return Error{Code::kInvalid, "the value's quote is never closed"};
}

// A # starts a comment only after a blank, since passwords contain it.
Result<std::string> TakeValue(std::string_view& rest) {
  if (TrimFront(rest) && rest.starts_with('#')) return "";
  if (rest.starts_with('"') || rest.starts_with('\'')) return TakeQuoted(rest);
  if (rest.starts_with("\u201c") || rest.starts_with("\u2018")) {
    return Error{Code::kInvalid, "the value starts with a curly quote; use a straight one"};
  }
  std::string_view value = TakeUntil(rest, rest.find('\n'));
  for (size_t hash = value.find('#'); hash != kNotFound; hash = value.find('#', hash + 1)) {
    if (std::string_view before = value.substr(0, hash); TrimBack(before)) {
      return std::string(before);
    }
  }
  TrimBack(value);
  return std::string(value);
}

// Other programs may share the file, so their names may have dots and dashes too.
Result<std::string> TakeName(std::string_view& rest) {
  constexpr std::string_view kExport = "export";
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  if (rest.starts_with(kExport)) {
    if (std::string_view after = rest.substr(kExport.size()); TrimFront(after)) rest = after;
  }
  const std::string_view name = TakeUntil(rest, rest.find_first_not_of(kAllowed));
  TrimFront(rest);
  if (name.empty() || !rest.starts_with('=')) {
    return Error{Code::kInvalid, "expected NAME=VALUE; a value of several lines needs quotes"};
  }
  rest.remove_prefix(1);
  return std::string(name);
}

// Takes one assignment, comment or blank line, with its line end.
Result<void> TakeLine(std::string_view& rest, bool lossy, Secrets& secrets) {
  TrimFront(rest);
  if (!rest.empty() && rest[0] != '\n' && rest[0] != '#') {
    BH_ASSIGN(const std::string name, TakeName(rest));
    BH_ASSIGN(secrets[name], TakeValue(rest));
    if (lossy && secrets[name].find(topologies::kReplacementCharacter) != kNotFound) {
      return Error{Code::kInvalid, "the value is in an unknown encoding; save the file as UTF-8"};
    }
  }
  TakeUntil(rest, rest.find('\n'));
  TakeUntil(rest, 1);
  return {};
}

}  // namespace

Result<Secrets> ParseDotenv(std::string_view bytes, const fs::path& path) {
  const topologies::Decoded decoded = topologies::Decode(bytes);
  const std::string_view text = decoded.text;
  Secrets secrets;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    if (const Result<void> taken = TakeLine(rest, decoded.lossy, secrets); !taken) {
      return Fail(Code::kInvalid, "{}:{}: {}", Printable(path.native()),
                  std::ranges::count(before, '\n') + 1, taken.error().message);
    }
  }
  return secrets;
}

Result<Secrets> ReadDotenv(const fs::path& path) {
  const Result<std::string> bytes = ReadFile(path, kLargestFile);
  if (bytes) return ParseDotenv(*bytes, path);
  if (path.native().find('=') != kNotFound) {  // The path is not quoted, as it may be a secret.
    return Error{Code::kInvalid, "--secrets takes a file of NAME=VALUE lines, and not a value"};
  }
  return Fail(Code::kInvalid, "--secrets: {}", bytes.error().message);
}

}  // namespace bulkhead::secrets
