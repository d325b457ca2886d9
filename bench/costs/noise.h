#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <string>

namespace bulkhead::bench {

// Bytes that differ for each seed, and do not compress.
inline std::string Noise(uint64_t seed, size_t size) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace bulkhead::bench
