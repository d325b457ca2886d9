#pragma once

// The store of ordered keys that all sessions share. rocks/database.cc implements it on RocksDB.

#include <cstdint>
#include <functional>
#include <memory>

#include "base/path.h"
#include "storage/view.h"

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace bulkhead::storage {

// The format of all that Bulkhead stores.
inline constexpr uint32_t kFormatVersion = 1;

// Counts the batches written since the database was opened.
using Position = uint64_t;

// One thread uses the database; syncs run on a thread of their own. After any failed write or sync
// it refuses every write, and must be destroyed and opened again.
class Database : public View {
 public:
  struct Options {
    fs::path folder;
    // Called on the sync thread after each sync, with the position that is now on disk. An
    // error may also come from within a read, which has found that the store can take no more.
    std::function<void(Result<Position>)> on_synced;
    rocksdb::Env* env = nullptr;  // For tests of power loss and failing disks.
  };

  // Creates the store if there is none. A newer format or a damaged log is refused untouched; a
  // log that was torn after its last sync is not damaged.
  static Result<std::unique_ptr<Database>> Open(Options options);

  // A number that is higher than at every earlier opening, and is already on disk.
  virtual uint32_t epoch() const = 0;

  // On return the batch survives a crash of this process. It is synced within a second. No key
  // may be empty.
  virtual Result<Position> Write(const Batch& batch) = 0;
  virtual Position written() const = 0;

  // Returns the keys in [from, until) as they are now. Reading them fails once the database is
  // closed.
  virtual Result<FrozenRange> Freeze(std::string_view from, std::string_view until) = 0;

  // Announces an erase of a range, or the stop that comes before one. On a full disk, the writes
  // that lead up to it may use the reserve.
  virtual void PrepareToErase() = 0;

  // Starts a sync of everything written, unless one that covers it is under way.
  virtual void RequestSync() = 0;
};

}  // namespace bulkhead::storage
