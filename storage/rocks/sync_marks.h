#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::storage {

// The file SYNCED, which says how much of each log and manifest has been synced, and the checksum
// of that much. Without it, a flipped bit looks like a tail that a power loss has torn.
// A mark may lag behind its file, but is never ahead. Any thread may call.
class SyncMarks {
 public:
  struct Mark {
    uint64_t length = 0;
    uint32_t checksum = 0;
  };

  // Fails if a marked file is missing, or does not start as it was synced. Changes nothing.
  static Result<std::unique_ptr<SyncMarks>> Verify(const std::filesystem::path& folder);

  Result<void> Set(const std::string& file, Mark mark);
  // Must succeed before the file is deleted or overwritten.
  Result<void> Forget(const std::string& file);

 private:
  explicit SyncMarks(std::filesystem::path path) : path_(std::move(path)) {}

  Result<void> Load();
  Result<void> Save();

  const std::filesystem::path path_;
  std::mutex mutex_;
  Fd file_;
  std::map<std::string, Mark> marks_;
};

}  // namespace bulkhead::storage
