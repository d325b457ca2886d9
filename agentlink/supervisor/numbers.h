#pragma once

// Big-endian numbers in headers of a fixed size.

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::supervisor {

inline void AppendNumber(std::string& out, uint64_t number, size_t bytes) {
  while (bytes-- > 0) out.push_back(static_cast<char>(number >> (8 * bytes)));
}

// Takes it off the front of `in`, which is long enough.
inline uint64_t TakeNumber(std::string_view& in, size_t bytes) {
  uint64_t number = 0;
  for (const char byte : in.substr(0, bytes)) number = number << 8 | static_cast<uint8_t>(byte);
  in.remove_prefix(bytes);
  return number;
}

}  // namespace bulkhead::supervisor
