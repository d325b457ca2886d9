#pragma once

#include <cstdint>
#include <string_view>

namespace bulkhead::storage {

// The CRC-32C of `bytes`, after other bytes whose CRC-32C was `so_far`.
uint32_t Checksum(std::string_view bytes, uint32_t so_far = 0);

// The same without the processor's help.
uint32_t PortableChecksum(std::string_view bytes, uint32_t so_far = 0);

}  // namespace bulkhead::storage
