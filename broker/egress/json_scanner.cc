#include "broker/egress/json_scanner.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace bulkhead::egress {
namespace {

constexpr size_t kLongestToken = 40;  // More than any key or number that is looked for.
constexpr std::string_view kUnicodeEscape = "\\u0000";

}  // namespace

const JsonScanner::Value* JsonScanner::Feed(char byte) {
  if (in_string_) {
    FeedString(byte);
    return nullptr;
  }
  const Value* value = nullptr;
  if (byte == ':') {
    key_ = token_.substr(std::min<size_t>(1, token_.size()));
    std::ranges::replace(key_, '.', '?');  // A key must not pass for a path.
    if (depth_ >= 1 && depth_ <= keys_.size()) keys_.at(depth_ - 1) = key_;
    token_.clear();
    size_ = 0;
  } else if (byte == '{' || byte == '[') {
    token_ = byte;
    value = Take();
    if (depth_ < keys_.size()) keys_.at(depth_).clear();
    ++depth_;
  } else if (byte == ',' || byte == '}' || byte == ']') {
    if (!token_.empty()) value = Take();
    if (byte != ',' && depth_ > 0) --depth_;
  } else if (byte > ' ') {
    in_string_ = byte == '"';
    Keep(byte);
  }
  return value;
}

void JsonScanner::FeedString(char byte) {
  if (escape_.empty() && byte != '\\') {
    in_string_ = byte != '"';
    if (!in_string_) return;
  } else {
    escape_ += byte;
    const bool unicode = escape_.starts_with("\\u");
    if (escape_.size() < (unicode ? kUnicodeEscape.size() : 2)) return;
    uint16_t code = 0;
    if (unicode) std::from_chars(&escape_[2], escape_.data() + escape_.size(), code, 16);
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
  for (size_t i = 0; depth_ <= keys_.size() && i < depth_; ++i) {
    if (i > 0) value_.path += '.';
    value_.path += keys_.at(i);
  }
  value_.key = key_;
  value_.text = token_;
  value_.size = std::exchange(size_, 0);
  token_.clear();
  return &value_;
}

}  // namespace bulkhead::egress
