#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::egress {

// Finds the values in JSON of any size, a byte at a time and in constant memory, which parsers that
// gather each string cannot. It does not validate: what it makes of broken JSON is arbitrary.
class JsonScanner {
 public:
  struct Value {
    std::string path;   // "usage.input_tokens", or "choices." for an item. Empty when it is deep.
    std::string key;    // The last one read, at any depth.
    std::string text;   // Its start. A string keeps its opening quote; a container is "{" or "[".
    uint64_t size = 0;  // Of a string, in bytes, with an escape as one.
  };

  // The value that `byte` completes or opens, if any. It is valid until the next call.
  const Value* Feed(char byte);

  // Whether `byte` would end the outermost object.
  bool WouldClose(char byte) const { return byte == '}' && depth_ == 1 && !in_string_; }

 private:
  void FeedString(char byte);
  void Keep(char byte);
  const Value* Take();

  std::array<std::string, 3> keys_;  // Of the outermost containers.
  uint64_t depth_ = 0;
  std::string key_;
  std::string token_;
  uint64_t size_ = 0;
  bool in_string_ = false;
  std::string escape_;  // From its backslash.
  Value value_;
};

}  // namespace bulkhead::egress
