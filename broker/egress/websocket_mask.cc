#include "broker/egress/websocket_mask.h"

#include <algorithm>

namespace bulkhead::egress {
namespace {

// The fields of a frame's first two bytes, in RFC 6455's section 5.2.
constexpr uint8_t kFinalBit = 0x80;
constexpr uint8_t kControlBit = 0x08;
constexpr uint8_t kLengthBits = 0x7f;
constexpr uint8_t kLengthIn2Bytes = 126;
constexpr uint8_t kLengthIn8Bytes = 127;

// The most bytes of frames that wait behind the start of a possible secret.
constexpr size_t kMostUnsent = 256 * 1024;

}  // namespace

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
