#pragma once

// The data that the benchmarks move, and the least that moving files could cost.

#include <cstdint>
#include <cstring>
#include <random>
#include <string>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead::bench {

// Bytes that differ for each seed, and do not compress.
inline std::string RandomBytes(uint64_t seed, size_t size) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

// Makes files like source code: 256 bytes to 16 KiB each, most of them small, and a hundred to a
// folder.
Result<void> MakeSampleTree(const fs::path& folder, uint64_t files);
Result<void> MakeSampleFile(const fs::path& path, uint64_t size);
// Gives one file in the middle of such a tree other content of the same size.
Result<void> ChangeSampleTree(const fs::path& folder, uint64_t files);

// Reads a file or a tree once, hashes each file, and writes `copy` unless that is empty. Gives a
// digest of all the names and contents.
Result<std::string> HashAndCopy(const std::string& path, const std::string& copy);

}  // namespace bulkhead::bench
