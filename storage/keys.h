#pragma once

// Builds the store's keys. Keys sort as bytes, so numbers in them are big-endian and of one width.

#include <endian.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::storage {

inline void AppendNumber(std::string& key, uint64_t number, int bytes = 8) {
  number = htobe64(number);
  key.append(reinterpret_cast<const char*>(&number + 1) - bytes, bytes);
}

inline std::string NumberedKey(std::string prefix, uint64_t number) {
  AppendNumber(prefix, number);
  return prefix;
}

// The number that ends a key.
inline uint64_t LastNumber(std::string_view key) {
  uint64_t number = 0;
  for (const char byte : key.substr(key.size() < 8 ? 0 : key.size() - 8)) {
    number = number << 8 | static_cast<uint8_t>(byte);
  }
  return number;
}

// The first key after all those that start with `prefix`.
inline std::string EndOf(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  ++prefix.back();
  return prefix;
}

}  // namespace bulkhead::storage
