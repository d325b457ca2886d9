#include "base/text.h"

#include <sys/random.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdint>
#include <cstring>

#include "base/format.h"

namespace bulkhead {
namespace {

struct Character {
  char32_t value = 0;
  size_t length = 0;  // 0 when the bytes are not UTF-8.
};

Character FirstCharacter(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || bytes.size() < length) return {};
  char32_t value = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(bytes[i]);
    if ((next & 0xc0) != 0x80) return {};
    value = value << 6 | (next & 0x3f);
  }
  const bool overlong = (length == 3 && value < 0x800) || (length == 4 && value < 0x10000);
  if (overlong || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff)) return {};
  return {value, length};
}

bool DrivesTerminal(char32_t c) {
  return (c < 0x20 && c != '\t') || (c >= 0x7f && c <= 0x9f) || (c >= 0x202a && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

// How many bytes one U+FFFD stands for: as many as could be the start of a character.
size_t StrayLength(std::string_view bytes) {
  for (size_t length = std::min<size_t>(bytes.size(), 3); length > 1; --length) {
    const std::string completed = std::string(bytes.substr(0, length)) + "\x80\x80";
    if (FirstCharacter(completed).length > length) return length;
  }
  return 1;
}

std::string JsonEscape(char32_t c) {
  if (const size_t at = std::u32string_view(U"\"\\\b\f\n\r\t").find(c); at != std::string::npos) {
    return {'\\', "\"\\bfnrt"[at]};
  }
  const auto unit = [](uint32_t value) { return Format("\\u{:04x}", value); };
  return c <= 0xffff ? unit(c) : unit(0xd7c0 + (c >> 10)) + unit(0xdc00 + (c & 0x3ff));
}

std::string RandomBytes(size_t count) {
  std::string random(count, '\0');
  BH_CHECK(getrandom(random.data(), count, 0) == static_cast<ssize_t>(count));
  return random;
}

// Text beyond ASCII stays readable, unless some of it could drive a terminal: then all is escaped.
std::string QuoteJsonAs(std::string_view text, StrayBytes stray, bool is_ascii) {
  std::string quoted = "\"";
  for (std::string_view rest = text; !rest.empty();) {
    const auto [value, length] = FirstCharacter(rest);
    const std::string_view character = rest.substr(0, length != 0 ? length : StrayLength(rest));
    rest.remove_prefix(character.size());
    if (length == 0) {
      quoted += stray == StrayBytes::kKeep ? character : is_ascii ? "\\ufffd" : "\xef\xbf\xbd";
    } else if (value < ' ' || value == '"' || value == '\\' || (is_ascii && value >= 0x7f)) {
      quoted += JsonEscape(value);
    } else if (DrivesTerminal(value)) {
      return QuoteJsonAs(text, stray, /*is_ascii=*/true);
    } else {
      quoted += character;
    }
  }
  return quoted += '"';
}

// Edits between two words, ignoring case; swapping neighbours is one edit.
size_t Distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<uint8_t>(a[i])) == std::tolower(static_cast<uint8_t>(b[j]));
  };
  const size_t width = b.size() + 1;
  std::vector<size_t> table((a.size() + 1) * width);
  const auto cell = [&](size_t i, size_t j) -> size_t& { return table[i * width + j]; };
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& best = cell(i, j) = std::max(i, j);
      if (i == 0 || j == 0) continue;
      best = std::min({cell(i - 1, j) + 1, cell(i, j - 1) + 1,
                       cell(i - 1, j - 1) + (same(i - 1, j - 1) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1)) {
        best = std::min(best, cell(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

}  // namespace

bool IsUtf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (uint64_t word = 0; bytes.size() >= sizeof word) {
      std::memcpy(&word, bytes.data(), sizeof word);
      if ((word & 0x8080808080808080) == 0) {
        bytes.remove_prefix(sizeof word);
        continue;
      }
    }
    const size_t length = static_cast<uint8_t>(bytes[0]) < 0x80 ? 1 : FirstCharacter(bytes).length;
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

size_t UnfinishedBytes(std::string_view text) {
  for (size_t count = 1; count <= 3 && count <= text.size(); ++count) {
    const size_t ones = std::countl_one(static_cast<uint8_t>(text[text.size() - count]));
    if (ones != 1) return ones > count && ones <= 4 ? count : 0;
  }
  return 0;
}

std::string_view FirstBytes(std::string_view text, size_t size) {
  if (text.size() <= size) return text;
  return text.substr(0, size - UnfinishedBytes(text.substr(0, size)));
}

std::string_view LastBytes(std::string_view text, size_t size) {
  if (text.size() <= size) return text;
  text.remove_prefix(text.size() - size);
  for (int i = 0; i < 3 && !text.empty() && (text[0] & 0xc0) == 0x80; ++i) text.remove_prefix(1);
  return text;
}

std::string Printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [value, length] = FirstCharacter(bytes);
    const std::string_view character = bytes.substr(0, std::max<size_t>(length, 1));
    if (length != 0 && !DrivesTerminal(value)) {
      text += character;
    } else if (value == '\n') {
      text += "\\n";
    } else {
      for (const char& byte : character) text += "\\x" + Hex({&byte, 1});
    }
    bytes.remove_prefix(character.size());
  }
  return text;
}

std::string Excerpt(std::string_view bytes, size_t limit) {
  if (bytes.size() <= limit) return Printable(bytes);
  return Printable(FirstBytes(bytes, limit)) + "...";
}

std::string QuoteJson(std::string_view text, StrayBytes stray) {
  return QuoteJsonAs(text, stray, /*is_ascii=*/false);
}

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    pieces.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

std::vector<std::string> SplitSkippingEmpty(std::string_view text, char separator) {
  std::vector<std::string> pieces = Split(text, separator);
  std::erase(pieces, "");
  return pieces;
}

std::string Join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::optional<std::string> Nearest(std::string_view word,
                                   const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 80;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string> nearest;
  size_t bound = (word.size() + 1) / 3 + 1;
  for (const std::string& candidate : candidates) {
    if (candidate.size() >= word.size() + bound || word.size() >= candidate.size() + bound) {
      continue;
    }
    if (const size_t distance = Distance(word, candidate); distance < bound) {
      bound = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string DidYouMean(std::string_view word, const std::vector<std::string>& candidates) {
  const std::optional<std::string> nearest = Nearest(word, candidates);
  return nearest && *nearest != word ? " (did you mean " + *nearest + "?)" : "";
}

std::string Hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) {
    text += kDigits[static_cast<uint8_t>(byte) >> 4];
    text += kDigits[byte & 0xf];
  }
  return text;
}

std::string RandomHex(size_t bytes) { return Hex(RandomBytes(bytes)); }

std::string RandomWord(size_t length) {
  constexpr std::string_view kSigns =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  std::string word = RandomBytes(length);
  for (char& sign : word) sign = kSigns[static_cast<uint8_t>(sign) % kSigns.size()];
  return word;
}

}  // namespace bulkhead
