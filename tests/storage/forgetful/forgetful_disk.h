#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace rocksdb {
class Env;
}  // namespace rocksdb

namespace bulkhead::storage {

// A layer over the real file system that can lose power, and then forgets what was not synced:
//
//   ForgetfulDisk disk;
//   auto database = Database::Open({.folder = folder, .env = disk.env()});
//   ...
//   disk.CutPower();
//   database->reset();
//   disk.Reboot(ForgetfulDisk::Tail::kTorn, seed);
//
// It must outlive the database. Any thread may call.
class ForgetfulDisk {
 public:
  // What becomes of the bytes of a file that follow its last sync.
  enum class Tail {
    kLost,     // So is the file, if its folder was not synced.
    kTorn,     // They are cut short at random.
    kGarbled,  // They are cut short, and a random stretch of a log's is zeros.
  };

  ForgetfulDisk();
  ~ForgetfulDisk();

  rocksdb::Env* env() const { return env_.get(); }

  // While this is on, each sync of a file whose name ends with `suffix` fails with an I/O error.
  void FailSyncs(bool fail, const std::string& suffix = "");
  // While this is on, every sync waits.
  void HoldSyncs(bool hold);
  // How many syncs of a log have begun.
  uint64_t log_syncs() const;

  // From now on, every change fails.
  void CutPower();
  // Drops what was not synced, and leaves the power off, so the database may still be open.
  void LoseUnsynced(Tail tail, uint64_t seed);
  // LoseUnsynced, and then the power is back. The database must have been destroyed.
  void Reboot(Tail tail = Tail::kLost, uint64_t seed = 0);

 private:
  class FileSystem;

  std::shared_ptr<FileSystem> files_;
  std::unique_ptr<rocksdb::Env> env_;
};

}  // namespace bulkhead::storage
