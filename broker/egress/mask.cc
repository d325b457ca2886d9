#include "broker/egress/mask.h"

#include <algorithm>
#include <functional>

#include "base/encodings.h"
#include "base/format.h"

namespace bulkhead::egress {
namespace {

constexpr size_t kShortestSecret = 8;

// Puts a backslash before each of `letters`.
std::string Backslashed(const std::string& text, std::string_view letters) {
  std::string escaped;
  for (const char letter : text) {
    if (letters.find(letter) != letters.npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// As JSON that is safe in HTML has `letters`, such as \u0026 for &.
std::string UnicodeEscaped(const std::string& text, std::string_view letters, bool is_upper) {
  std::string escaped;
  for (const unsigned char letter : Backslashed(text, R"("\)")) {
    const std::string code = is_upper ? Format("\\u{:04X}", letter) : Format("\\u{:04x}", letter);
    escaped += letters.find(letter) == letters.npos ? std::string(1, letter) : code;
  }
  return escaped;
}

}  // namespace

Mask::Mask(std::vector<std::string> secrets) : secrets_(std::move(secrets)) {
  std::erase_if(secrets_, [](const auto& secret) { return secret.size() < kShortestSecret; });
  // One secret may hold another.
  std::ranges::sort(secrets_, std::greater{}, &std::string::size);
}

std::string Mask::Apply(std::string piece, bool last) {
  piece.insert(0, held_);
  size_t hold = 0;
  for (const std::string& secret : secrets_) {
    for (size_t at = 0; (at = piece.find(secret, at)) != std::string::npos; at += secret.size()) {
      piece.replace(at, secret.size(), secret.size(), '*');
      has_masked_ = true;
    }
    for (size_t size = last ? 0 : secret.size() - 1; size > hold; --size) {
      if (piece.ends_with(std::string_view(secret).substr(0, size))) hold = size;
    }
  }
  held_ = piece.substr(piece.size() - hold);
  piece.resize(piece.size() - hold);
  return piece;
}

std::vector<std::string> WithEscapedForms(std::vector<std::string> secrets) {
  for (size_t i = 0, count = secrets.size(); i < count; ++i) {
    const std::string secret = secrets[i];
    if (secret.size() < kShortestSecret) continue;
    // Encoders differ on what needs escaping. The three \u forms are Go's, Gson's and .NET's.
    for (const std::string& form :
         {Backslashed(secret, R"("\)"), Backslashed(secret, R"("\/)"),
          UnicodeEscaped(secret, "&<>", false), UnicodeEscaped(secret, "&<>='", false),
          UnicodeEscaped(secret, "&<>+'`", true), PercentEncode(secret),
          PercentEncode(secret, "-._~/")}) {
      if (std::ranges::find(secrets, form) == secrets.end()) secrets.push_back(form);
    }
  }
  return secrets;
}

}  // namespace bulkhead::egress
