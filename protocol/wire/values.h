#pragma once

// The values that have a type of their own on the wire: bodies, bytes and message ids.

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bulkhead::wire {

// Any MessagePack value, kept packed. The default is the empty string.
class Body {
 public:
  Body() = default;

  // A string when `bytes` is UTF-8, and binary otherwise.
  static Body Of(std::string_view bytes);
  static Body Binary(std::string_view bytes);
  // Takes one MessagePack value, such as msgpack::pack writes.
  static Body Packed(std::string packed);

  // The content of a string or binary body; nothing for any other value.
  std::optional<std::string_view> bytes() const;
  bool is_text() const;
  const std::string& packed() const { return packed_; }
  // What limits count: the content of a string or binary body, or else the packed size.
  size_t size() const { return bytes().value_or(packed_).size(); }

  bool operator==(const Body&) const = default;

 private:
  std::string packed_ = "\xa0";
};

// Travels as MessagePack binary, and accepts a string.
struct Bytes {
  std::string data;

  bool operator==(const Bytes&) const = default;
};

// Written "m3-17": the store's epoch, which no restart repeats, and a count. Later is greater.
struct MessageId {
  static constexpr int kCountBits = 40;

  static MessageId First(uint32_t epoch) { return {uint64_t{epoch} << kCountBits | 1}; }
  static std::optional<MessageId> Parse(std::string_view text);
  std::string ToString() const;

  auto operator<=>(const MessageId&) const = default;

  uint64_t value = 0;
};

}  // namespace bulkhead::wire
