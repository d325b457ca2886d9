#pragma once

#include <cstddef>
#include <cstdint>

namespace rocksdb {
struct Options;
}  // namespace rocksdb

namespace bulkhead::storage {

// Keys that are written together share this many bytes: 's', a session's number, and their kind.
inline constexpr size_t kPrefixLength = 10;

// RocksDB's options for a store that flushes after each `log_size` bytes.
//
// Inserts start from the last one with their prefix while `use_hints` is true. It must be false
// whenever a range erase is applied: RocksDB 7.8 would follow the hint into the list of puts. Only
// the thread that writes may change it.
rocksdb::Options TunedOptions(uint64_t log_size, const bool& use_hints);

}  // namespace bulkhead::storage
