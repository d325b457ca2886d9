#include "topologies/encoding.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/text.h"

namespace bulkhead::topologies {
namespace {

constexpr char32_t kByteOrderMark = 0xfeff;

// UTF-16 or UTF-32.
struct Wide {
  size_t width;
  bool big_endian;

  char32_t FirstUnit(std::string_view bytes) const {
    char32_t unit = 0;
    for (size_t i = 0; i < width; ++i) {
      unit = unit << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
    }
    return unit;
  }
};

std::optional<Wide> DetectWide(std::string_view bytes) {
  for (const Wide wide : {Wide{4, false}, {4, true}, {2, false}, {2, true}}) {
    if (bytes.size() < wide.width) continue;
    const char32_t first = wide.FirstUnit(bytes);
    if (first == kByteOrderMark || first < 0x80) return wide;
  }
  return std::nullopt;
}

std::string ToUtf8(char32_t c) {
  if (c < 0x80) return {static_cast<char>(c)};
  std::string bytes(c < 0x800 ? 2 : c < 0x10000 ? 3 : 4, '\0');
  for (size_t i = bytes.size() - 1; i > 0; --i, c >>= 6) {
    bytes[i] = static_cast<char>(0x80 | (c & 0x3f));
  }
  bytes[0] = static_cast<char>(0xf00U >> bytes.size() | c);
  return bytes;
}

// Each of these consumes one character, and returns it in UTF-8, or nothing for stray bytes.
std::string TakeWide(std::string_view& bytes, Wide wide) {
  if (bytes.size() < wide.width) {
    bytes = {};
    return "";
  }
  char32_t c = wide.FirstUnit(bytes);
  bytes.remove_prefix(wide.width);
  if (c >> 10 == 0xd800 >> 10 && bytes.size() >= wide.width) {
    if (const char32_t low = wide.FirstUnit(bytes); low >> 10 == 0xdc00 >> 10) {
      c = 0x10000 + ((c & 0x3ff) << 10 | (low & 0x3ff));
      bytes.remove_prefix(wide.width);
    }
  }
  return c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff) ? "" : ToUtf8(c);
}

std::string TakeUtf8(std::string_view& bytes) {
  for (size_t length = 1; length <= std::min<size_t>(4, bytes.size()); ++length) {
    if (const std::string_view character = bytes.substr(0, length); IsUtf8(character)) {
      bytes.remove_prefix(length);
      return std::string(character);
    }
  }
  bytes.remove_prefix(1);
  return "";
}

}  // namespace

Decoded Decode(std::string_view bytes) {
  const std::optional<Wide> wide = DetectWide(bytes);
  const std::string mark = ToUtf8(kByteOrderMark);
  Decoded decoded;
  bool after_return = false;
  while (!bytes.empty()) {
    const std::string character = wide ? TakeWide(bytes, *wide) : TakeUtf8(bytes);
    const bool skip =
        (character == "\n" && after_return) || (character == mark && decoded.text.empty());
    after_return = character == "\r";
    if (character.empty()) {
      decoded.lossy = true;
      decoded.text += kReplacementCharacter;
    } else if (!skip) {
      decoded.text += after_return ? "\n" : character;
    }
  }
  return decoded;
}

}  // namespace bulkhead::topologies
