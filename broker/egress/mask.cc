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

// The fields of a frame's first two bytes, in RFC 6455's section 5.2.
constexpr uint8_t kFinalBit = 0x80;
constexpr uint8_t kControlBit = 0x08;
constexpr uint8_t kLengthBits = 0x7f;
constexpr uint8_t kLengthIn2Bytes = 126;
constexpr uint8_t kLengthIn8Bytes = 127;

// The most bytes of frames that wait behind the start of a possible secret.
constexpr size_t kMostUnsent = 256 * 1024;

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

std::string WebSocketMask::Apply(std::string_view bytes) {
  while (!bytes.empty()) {
    if (!in_payload_) {
      unsent_ += bytes[0];
      in_payload_ = AddToHeader(bytes[0]);
      bytes.remove_prefix(1);
      if (!in_payload_) continue;
    }
    const std::string_view payload = bytes.substr(0, payload_left_);
    bytes.remove_prefix(payload.size());
    payload_left_ -= payload.size();
    in_payload_ = payload_left_ > 0;
    const uint8_t first = header_[0];
    AddPayload((first & kControlBit) != 0 ? control_frames_ : messages_, payload,
               !in_payload_ && (first & kFinalBit) != 0);
    if (!in_payload_) header_.clear();
  }
  size_t ready = unsent_.size();
  for (MaskedFrames* frames : {&messages_, &control_frames_}) {
    if (unsent_.size() > kMostUnsent) AddPayload(*frames, "", /*last=*/true);
    if (!frames->held.empty()) ready = std::min(ready, frames->held.front().offset);
  }
  for (MaskedFrames* frames : {&messages_, &control_frames_}) {
    for (Span& span : frames->held) span.offset -= ready;
  }
  std::string out = unsent_.substr(0, ready);
  unsent_.erase(0, ready);
  return out;
}

// A server's frames have no masking key.
bool WebSocketMask::AddToHeader(char byte) {
  header_ += byte;
  if (header_.size() < 2) return false;
  const uint8_t length = header_[1] & kLengthBits;
  const size_t more = length == kLengthIn8Bytes ? 8 : length == kLengthIn2Bytes ? 2 : 0;
  if (header_.size() < 2 + more) return false;
  payload_left_ = more == 0 ? length : 0;
  for (const uint8_t digit : header_.substr(2)) payload_left_ = payload_left_ << 8 | digit;
  return true;
}

void WebSocketMask::AddPayload(MaskedFrames& frames, std::string_view payload, bool last) {
  if (!payload.empty()) frames.held.push_back({unsent_.size(), payload.size()});
  unsent_ += payload;
  const std::string masked = frames.mask.Apply(std::string(payload), last);
  for (size_t at = 0; at < masked.size();) {
    Span& span = frames.held.front();
    const size_t size = std::min(span.size, masked.size() - at);
    unsent_.replace(span.offset, size, masked, at, size);
    at += size;
    span = {span.offset + size, span.size - size};
    if (span.size == 0) frames.held.pop_front();
  }
}

}  // namespace bulkhead::egress
