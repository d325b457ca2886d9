#include "base/encodings.h"

#include <cctype>
#include <charconv>
#include <cstdint>

#include "base/format.h"

namespace bulkhead {
namespace {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string ToBase64(std::string_view bytes) {
  std::string text;
  uint32_t bits = 0;
  int count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text += kBase64Digits[bits >> (count - 6) & 63];
  }
  if (count > 0) text += kBase64Digits[bits << (6 - count) & 63];
  return text.append(-text.size() % 4, '=');
}

std::optional<std::string> FromBase64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of("=\n") + 1)) {
    if (digit == '\n') continue;  // base64(1) breaks its lines.
    const size_t value = kBase64Digits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  if (count == 6) return std::nullopt;
  return bytes;
}

std::string PercentEncode(std::string_view bytes, std::string_view kept) {
  std::string text;
  for (const unsigned char byte : bytes) {
    const bool is_kept = std::isalnum(byte) != 0 || kept.find(byte) != std::string_view::npos;
    text += is_kept ? std::string(1, byte) : Format("%{:02X}", byte);
  }
  return text;
}

std::optional<std::string> PercentDecode(std::string_view text, char plus) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      bytes += text[i] == '+' ? plus : text[i];
      continue;
    }
    const std::string_view digits = text.substr(i + 1, 2);
    uint8_t byte = 0;
    if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2) {
      return std::nullopt;
    }
    bytes += static_cast<char>(byte);
    i += 2;
  }
  return bytes;
}

}  // namespace bulkhead
