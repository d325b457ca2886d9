#pragma once

#include <cstdint>

namespace rocksdb {
struct Options;
}  // namespace rocksdb

namespace bulkhead::storage {

// RocksDB's options for the store. `reserve` is the room that an opening can count on.
//
// Inserts start from the last one of their session and kind while `use_hints` is true. It must be
// false whenever a range erase is applied, in recovery too: RocksDB 7.8 would follow the hint
// into the list of puts. Only the thread that writes may change it.
rocksdb::Options TunedOptions(uint64_t reserve, const bool& use_hints);

}  // namespace bulkhead::storage
