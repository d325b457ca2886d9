#pragma once

// MessagePack, one token at a time. codec.h builds on this to read and write whole structs.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::wire {

// Appends MessagePack to a string.
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  void Nil();
  void Bool(bool value);
  void Int(int64_t value);
  void Uint(uint64_t value);
  void Float(double value);
  void Str(std::string_view text);
  void Bin(std::string_view bytes);
  void Array(size_t count);
  void Map(size_t count);
  void Raw(std::string_view packed) { out_ += packed; }

 private:
  std::string& out_;
};

// One header, with its bytes if it is a string or binary.
struct Token {
  enum class Type { kNil, kBool, kUint, kInt, kFloat, kStr, kBin, kArray, kMap, kExtension };

  Type type = Type::kNil;
  uint64_t number = 0;  // A bool, an integer (kInt is negative), or a container's size.
  double real = 0;
  std::string_view bytes;
};

// Walks MessagePack without allocating. msgpack-c's unpacker sizes a container from its header, so
// five hostile bytes could make it ask for gigabytes.
class Reader {
 public:
  explicit Reader(std::string_view packed) : rest_(packed) {}

  // Nothing at the end, and on a value that is malformed or cut short.
  std::optional<Token> Next();
  // The same, and quicker, for a value that must be a string.
  bool NextString(std::string_view& text);
  // Passes a whole value and returns its bytes.
  std::optional<std::string_view> Skip();

  std::string_view rest() const { return rest_; }

 private:
  std::optional<uint64_t> TakeNumber(size_t width);
  std::optional<Token> Sized(Token::Type type, std::optional<uint64_t> size);

  std::string_view rest_;
};

// Checks that `packed` is exactly one value that every client can decode: strings are UTF-8, map
// keys are strings, there are no extension types, and containers nest at most `nesting` deep.
Result<void> CheckValue(std::string_view packed, size_t nesting);

}  // namespace bulkhead::wire
