#pragma once

// The blobs' checksum, in a file of its own so that it can be compiled for AVX2.

#include <cstddef>
#include <cstdint>

namespace bulkhead::storage {

// XXH3-64 at twice the usual speed. On x86-64, check that the processor has AVX2 before calling.
uint64_t Xxh3WithAvx2(const char* bytes, size_t size, uint64_t seed);

}  // namespace bulkhead::storage
