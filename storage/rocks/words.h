#pragma once

// The numbers in a log: four bytes, the lowest first.

#include <endian.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::storage {

inline constexpr size_t kWordSize = sizeof(uint32_t);

inline void AppendWord(std::string& bytes, uint32_t word) {
  word = htole32(word);
  bytes.append(reinterpret_cast<const char*>(&word), kWordSize);
}

// Removes it from the front of `bytes`.
inline uint32_t TakeWord(std::string_view& bytes) {
  BH_CHECK(bytes.size() >= kWordSize);
  uint32_t word = 0;
  std::memcpy(&word, bytes.data(), kWordSize);
  bytes.remove_prefix(kWordSize);
  return le32toh(word);
}

}  // namespace bulkhead::storage
