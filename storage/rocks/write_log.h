#pragma once

// The write-ahead log, in the files writes-N.log. It stands in for RocksDB's own, through which
// each write costs more than all the system calls of a round trip together.

#include <endian.h>

#include <compare>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "storage/rocks/sync_marks.h"

namespace bulkhead::storage {

// A number in a log is a word: four bytes, the lowest first.
inline constexpr size_t kWordSize = sizeof(uint32_t);

inline void AppendWord(std::string& bytes, uint32_t word) {
  word = htole32(word);
  bytes.append(reinterpret_cast<const char*>(&word), kWordSize);
}

// Removes a word from the front of `bytes`, and returns it.
inline uint32_t TakeWord(std::string_view& bytes) {
  BH_CHECK(bytes.size() >= kWordSize);
  uint32_t word = 0;
  std::memcpy(&word, bytes.data(), kWordSize);
  bytes.remove_prefix(kWordSize);
  return le32toh(word);
}

// A place between two records.
struct LogPlace {
  uint32_t file = 0;
  uint32_t offset = 0;

  auto operator<=>(const LogPlace&) const = default;
};

// A log file that has a successor ends with a seal. A power loss may take the end of one file and
// spare the start of the next, and the missing seal shows that gap.
//
// A record is its length, that length's complement, its bytes, and the CRC-32C of the file so far.
class WriteLog {
 public:
  static constexpr size_t kFraming = 3 * kWordSize;  // Around each record.

  enum class Ending {
    kNothingNew,  // There is not a byte after the place asked for.
    kSound,       // The log ends with a whole record, or one that was cut short.
    kGarbled,
  };
  using Visitor = std::function<rocksdb::Status(std::string_view record, LogPlace end)>;

  WriteLog(fs::path folder, rocksdb::Env& disk, SyncMarks& marks)
      : folder_(std::move(folder)), disk_(disk), marks_(marks) {}

  // Visits the records after `from`, up to the first that is not whole. Call it before Begin.
  rocksdb::Status Replay(LogPlace from, const Visitor& visit, Ending& ending);
  // Links the files into a new folder, where they outlast DropBefore.
  Result<void> KeepIn(const fs::path& copy) const;

  // Seals the present file and starts another, without waiting for the disk.
  rocksdb::Status Begin();
  rocksdb::Status Append(std::string_view record);
  LogPlace end() const { return {number_, static_cast<uint32_t>(file_->end().length)}; }

  // Any thread may call these two. Sync covers every Append that has returned.
  rocksdb::Status Sync();
  rocksdb::Status DropBefore(uint32_t file);

 private:
  rocksdb::Status SyncSealed();
  fs::path PathOf(uint32_t file) const;
  rocksdb::Status List(std::vector<uint32_t>& files) const;

  const fs::path folder_;
  rocksdb::Env& disk_;
  SyncMarks& marks_;
  uint32_t number_ = 0;  // Of the newest file.
  std::string framed_;   // Kept for its buffer.

  std::mutex mutex_;  // Held to change `file_` or `sealed_`, and to read them on other threads.
  std::shared_ptr<MarkedFile> file_;
  std::shared_ptr<MarkedFile> sealed_;  // The file before `file_`.
};

}  // namespace bulkhead::storage
