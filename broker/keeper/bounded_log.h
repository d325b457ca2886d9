#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/fd.h"

namespace bulkhead::client {

// A log file that moves to PATH.1, replacing the one before, rather than grow past `limit` bytes.
class BoundedLog {
 public:
  BoundedLog(std::filesystem::path path, uint64_t limit) : path_(std::move(path)), limit_(limit) {}

  // What the disk refuses is lost: the broker must go on when it cannot be logged.
  void Append(std::string_view text);

 private:
  std::filesystem::path path_;
  uint64_t limit_;
};

}  // namespace bulkhead::client
