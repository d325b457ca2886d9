#pragma once

// CRC-32C, which guards the write-ahead log and the store's small files.

#include <cstdint>
#include <string_view>

namespace bulkhead::storage {

// The CRC-32C of `bytes`, after other bytes whose CRC-32C was `so_far`.
uint32_t Checksum(std::string_view bytes, uint32_t so_far = 0);

// Like Checksum, but without the processor's CRC instructions.
uint32_t PortableChecksum(std::string_view bytes, uint32_t so_far = 0);

}  // namespace bulkhead::storage
