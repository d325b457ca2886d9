#pragma once

#include <cstddef>
#include <cstdint>

namespace bulkhead::storage {

// XXH3-64 at twice the speed. On x86-64 its file is compiled for AVX2, so ask the processor first.
uint64_t Xxh3WithAvx2(const char* bytes, size_t size, uint64_t seed);

}  // namespace bulkhead::storage
