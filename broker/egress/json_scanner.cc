#include "broker/egress/json_scanner.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace bulkhead::egress {
namespace {

constexpr size_t kDeepestPath = 5;
constexpr std::string_view kUnicodeEscape = "\\u0000";

bool IsAmong(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }

}  // namespace

const JsonScanner::Value* JsonScanner::Feed(char byte) {
  if (in_string_) {
    FeedString(byte);
    return nullptr;
  }
  const Value* value = nullptr;
  if (byte == ':') {
    malformed_ |= !token_.starts_with('"');
    key_ = token_.substr(std::min<size_t>(1, token_.size()));
    std::ranges::replace(key_, '.', '?');  // A key must not pass for a path.
    if (depth_ >= 1 && depth_ <= keys_.size()) keys_.at(depth_ - 1) = key_;
    token_.clear();
    size_ = 0;
  } else if (byte == '{' || byte == '[') {
    malformed_ |= !token_.empty();
    token_ = byte;
    value = Take();
    if (depth_ == keys_.size() && depth_ < kDeepestKey) keys_.emplace_back();
    if (depth_ < keys_.size()) keys_.at(depth_).clear();
    ++depth_;
  } else if (byte == ',' || byte == '}' || byte == ']') {
    if (!token_.empty()) value = Take();
    if (byte != ',' && depth_ > 0) --depth_;
  } else if (!IsAmong(byte, " \t\r\n")) {
    FeedWord(byte);
  }
  return value;
}

// The opening quote of a string, or a part of a number, true, false or null.
void JsonScanner::FeedWord(char byte) {
  in_string_ = byte == '"';
  const bool fits = in_string_
                        ? token_.empty()
                        : !token_.starts_with('"') && IsAmong(byte, "0123456789+-.Eaeflnrstu");
  malformed_ |= !fits || depth_ == 0;
  Keep(byte);
}

void JsonScanner::FeedString(char byte) {
  if (escape_.empty() && byte != '\\') {
    in_string_ = byte != '"';
    if (!in_string_) return;
  } else {
    escape_ += byte;
    const bool unicode = escape_.starts_with("\\u");
    if (escape_.size() < (unicode ? kUnicodeEscape.size() : 2)) return;
    uint16_t code = byte == '/' ? '/' : 0;
    const char* end = escape_.data() + escape_.size();
    malformed_ |= unicode ? std::from_chars(&escape_[2], end, code, 16).ptr != end
                          : !IsAmong(byte, "\"\\/bfnrt");
    byte = code > ' ' && code < 0x7f ? static_cast<char>(code) : '?';
    escape_.clear();
  }
  ++size_;
  Keep(byte);
}

void JsonScanner::Keep(char byte) {
  if (token_.size() < kLongestToken) token_ += byte;
}

const JsonScanner::Value* JsonScanner::Take() {
  value_.path.clear();
  for (size_t i = 0; depth_ <= kDeepestPath && i < depth_; ++i) {
    if (i > 0) value_.path += '.';
    value_.path += keys_.at(i);
  }
  value_.key = key_;
  value_.text = token_;
  value_.size = std::exchange(size_, 0);
  value_.depth = depth_;
  token_.clear();
  return &value_;
}

}  // namespace bulkhead::egress
