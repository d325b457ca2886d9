#pragma once

// Finds the values in JSON of any size, a byte at a time and in bounded memory, which parsers that
// gather each string cannot. What it makes of broken JSON is arbitrary, so see `malformed`.

#include <cstdint>
#include <string>
#include <vector>

namespace bulkhead::egress {

class JsonScanner {
 public:
  static constexpr size_t kLongestToken = 128;
  static constexpr size_t kDeepestKey = 64;

  struct Value {
    std::string path;   // "usage.input_tokens", or "choices." for an item. Empty when it is deep.
    std::string key;    // The last one read, at any depth.
    std::string text;   // Its start. A string keeps its opening quote; a container is "{" or "[".
    uint64_t size = 0;  // Of a string, in bytes, with an escape as one.
    size_t depth = 0;   // How many containers it is in.
  };

  // The value that `byte` completes or opens, if any. It is valid until the next call.
  const Value* Feed(char byte);

  // The key in the container at `level`, below kDeepestKey, that leads to the last value. The
  // outermost is 0, and an array's key is empty.
  const std::string& key_at(size_t level) const { return keys_.at(level); }

  // Whether `byte` would end the outermost object.
  bool WouldClose(char byte) const { return byte == '}' && depth_ == 1 && !in_string_; }

  // Whether it has met something that a lenient parser might read as other keys or values, such as
  // single quotes, a comment or UTF-16. It does not notice every other fault.
  bool malformed() const { return malformed_; }

 private:
  void FeedString(char byte);
  void FeedWord(char byte);
  void Keep(char byte);
  const Value* Take();

  std::vector<std::string> keys_;  // Of the outermost containers. It never shrinks.
  size_t depth_ = 0;
  std::string key_;
  std::string token_;
  uint64_t size_ = 0;
  bool in_string_ = false;
  bool malformed_ = false;
  std::string escape_;  // From its backslash.
  Value value_;
};

}  // namespace bulkhead::egress
