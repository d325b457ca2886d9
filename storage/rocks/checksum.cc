#include "storage/rocks/checksum.h"

#include <boost/crc.hpp>
#include <cstring>

namespace bulkhead::storage {
namespace {

uint32_t Reflected(uint32_t bits) {
  uint32_t reflected = 0;
  for (int bit = 0; bit < 32; ++bit) reflected |= (bits >> bit & 1) << (31 - bit);
  return reflected;
}

#ifdef __x86_64__
[[gnu::target("sse4.2")]] uint32_t Sse42Checksum(std::string_view bytes, uint32_t so_far) {
  uint64_t state = ~so_far;
  for (uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state = __builtin_ia32_crc32di(state, word);
  }
  for (const char byte : bytes) state = __builtin_ia32_crc32qi(state, byte);
  return ~static_cast<uint32_t>(state);
}
#endif

}  // namespace

uint32_t PortableChecksum(std::string_view bytes, uint32_t so_far) {
  boost::crc_optimal<32, 0x1EDC6F41, ~0U, ~0U, true, true> crc(Reflected(~so_far));
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

uint32_t Checksum(std::string_view bytes, uint32_t so_far) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return Sse42Checksum(bytes, so_far);
#endif
  return PortableChecksum(bytes, so_far);
}

}  // namespace bulkhead::storage
