#include "protocol/wire/zmtp.h"

#include <strings.h>

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::wire {
namespace {

constexpr size_t kGreetingSize = 64;
constexpr size_t kMechanismOffset = 12;
constexpr size_t kMostCommand = 4 * kKiB;
constexpr size_t kSmallBuffer = 4 * kKiB;
constexpr size_t kLongestReason = 200;  // So that an ERROR is a short frame.
constexpr uint8_t kMore = 1;
constexpr uint8_t kLong = 2;
constexpr uint8_t kCommand = 4;

uint64_t BigEndian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

// Consumes a string that follows its length.
std::optional<std::string_view> TakeSized(std::string_view& bytes, size_t width) {
  if (bytes.size() < width) return std::nullopt;
  const uint64_t size = BigEndian(bytes.substr(0, width));
  if (size > bytes.size() - width) return std::nullopt;
  const std::string_view value = bytes.substr(width, size);
  bytes.remove_prefix(width + size);
  return value;
}

void AppendCommand(std::string& out, std::string_view name, std::string_view data) {
  out += static_cast<char>(kCommand);
  out += static_cast<char>(1 + name.size() + data.size());
  out += static_cast<char>(name.size());
  out.append(name).append(data);
}

void AppendReady(std::string& out, std::string_view socket_type) {
  using std::string_view_literals::operator""sv;
  AppendCommand(out, "READY", std::string("\x0bSocket-Type\0\0\0\x06"sv).append(socket_type));
}

Error MalformedFrame() { return {Code::kInvalid, "the bytes are not ZMTP 3; use a ZeroMQ DEALER"}; }

}  // namespace

std::string ZmtpStream::Opening(Role role) {
  using std::string_view_literals::operator""sv;
  std::string out("\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL"sv);
  out.resize(kGreetingSize);
  if (role == Role::kDealer) AppendReady(out, "DEALER");
  return out;
}

void ZmtpStream::AppendSignOfLife(std::string& out) const {
  if (ready_ && knows_heartbeats_) AppendCommand(out, "PONG", "");
}

void ZmtpStream::AppendFrame(std::string& out, std::string_view frame) {
  const bool is_long = frame.size() > 0xff;
  out += static_cast<char>(is_long ? kLong : 0);
  for (int shift = is_long ? 56 : 0; shift >= 0; shift -= 8) {
    out += static_cast<char>(frame.size() >> shift);
  }
  out += frame;
}

std::span<char> ZmtpStream::Space() {
  const size_t held = end_ - begin_;
  const bool was_small = end_ < kSmallBuffer;
  if (begin_ > 0) std::memmove(buffer_.data(), buffer_.data() + begin_, held);
  begin_ = 0;
  end_ = held;
  // A run of large frames keeps its buffer; the first small read gives it back.
  if (held == 0 && was_small && buffer_.size() > kSmallBuffer) std::string().swap(buffer_);
  const size_t size = std::max(held + kSmallBuffer / 2, std::min(wanted_, 16 * held));
  if (buffer_.size() < size) buffer_.resize(std::max(size, kSmallBuffer));
  return std::span(buffer_).subspan(end_);
}

Result<void> ZmtpStream::ReadGreeting() {
  const std::string_view bytes = Unread();
  const auto differs = [&](size_t at, auto is_right) {
    return bytes.size() > at && !is_right(static_cast<uint8_t>(bytes[at]));
  };
  if (differs(0, [](int byte) { return byte == 0xff; }) ||
      differs(9, [](int byte) { return (byte & 1) != 0; }) ||
      differs(10, [](int major) { return major >= 3; })) {
    return MalformedFrame();
  }
  if (bytes.size() < kGreetingSize) return {};
  if (bytes.substr(kMechanismOffset, 5) != std::string_view("NULL\0", 5)) {
    return Error{Code::kUnsupported, "the socket is the identity, so use no security mechanism"};
  }
  knows_heartbeats_ = bytes[10] != 3 || bytes[11] != 0;  // From 3.1 on.
  begin_ += kGreetingSize;
  greeted_ = true;
  return {};
}

Result<void> ZmtpStream::CheckPeer(std::string_view properties) const {
  const std::string_view wanted = role_ == Role::kRouter ? "DEALER" : "ROUTER";
  while (!properties.empty()) {
    const std::optional<std::string_view> name = TakeSized(properties, 1);
    const std::optional<std::string_view> value = TakeSized(properties, 4);
    if (!name || !value) break;
    if (strcasecmp(std::string(*name).c_str(), "socket-type") != 0) continue;
    if (*value == wanted) return {};
    return Fail(Code::kUnsupported, "connect with a {} socket, not {}", wanted, Excerpt(*value));
  }
  return MalformedFrame();
}

Result<void> ZmtpStream::Obey(std::string_view command, std::string& out) {
  const std::optional<std::string_view> name = TakeSized(command, 1);
  if (!name || (*name == "READY") == ready_) return MalformedFrame();
  if (*name == "READY") {
    Result<void> fits = CheckPeer(command);
    ready_ = fits.ok();
    if (role_ == Role::kDealer) return fits;
    if (fits) {
      AppendReady(out, "ROUTER");
    } else {
      const std::string_view reason = FirstBytes(fits.error().message, kLongestReason);
      AppendCommand(out, "ERROR", static_cast<char>(reason.size()) + std::string(reason));
    }
    return fits;
  }
  // A ping has two bytes of lifetime, and then up to 16 to echo.
  if (*name == "PING" && command.size() >= 2) AppendCommand(out, "PONG", command.substr(2, 16));
  return {};
}

Result<std::optional<std::string_view>> ZmtpStream::Next(std::string& out) {
  if (!greeted_) BH_TRY(ReadGreeting());
  while (greeted_ && begin_ < end_) {
    const std::string_view bytes = Unread();
    const auto flags = static_cast<uint8_t>(bytes[0]);
    const bool is_command = (flags & kCommand) != 0;
    if (flags > (kMore | kLong | kCommand) || (!is_command && !ready_)) return MalformedFrame();
    if ((flags & kMore) != 0) {
      return Error{Code::kInvalid, "a call is one frame; send no delimiter and no further parts"};
    }
    const size_t header = (flags & kLong) != 0 ? 9 : 2;
    if (bytes.size() < header) break;
    const uint64_t size = BigEndian(bytes.substr(1, header - 1));
    if (is_command && size > kMostCommand) return MalformedFrame();
    if (size > max_frame_) {
      return Fail(Code::kTooLarge,
                  "a frame of {} bytes is over the {} that one may hold (see limits.body); attach "
                  "large data as a file instead",
                  size, max_frame_);
    }
    wanted_ = header + size;
    if (bytes.size() < wanted_) break;
    begin_ += std::exchange(wanted_, 0);
    const std::string_view frame = bytes.substr(header, size);
    if (is_command) {
      BH_TRY(Obey(frame, out));
    } else if (!frame.empty()) {  // ZMQ_PROBE_ROUTER sends an empty message.
      return frame;
    }
  }
  return std::nullopt;
}

}  // namespace bulkhead::wire
