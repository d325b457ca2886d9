#include "storage/blobs/checksum_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace bulkhead::storage {

uint64_t Xxh3WithAvx2(const char* bytes, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

}  // namespace bulkhead::storage
