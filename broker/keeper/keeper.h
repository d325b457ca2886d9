#pragma once

// The keeper is the parent of a broker that a command started. It writes the broker's log, and
// starts the broker again if that crashes while sessions run. Otherwise it ends with the broker.

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/fd.h"
#include "base/time.h"
#include "broker/home/home.h"

namespace bulkhead::client {

// What `bulkhead-broker` exits with.
inline constexpr int kBrokerCannotStart = 1;
inline constexpr int kBrokerLockTaken = 75;

// The keeper's `main`. Its stdin is Home::keeper_lock(), locked. If a broker cannot start, it
// writes why to stdout and closes that.
int KeeperMain();

// Returns how long to wait before the next start, after so many brokers in a row have crashed soon
// after starting.
Duration RestartDelay(int early_crashes);

// A log file that moves to PATH.1, replacing the one before, rather than grow past `limit` bytes.
class BoundedLog {
 public:
  BoundedLog(std::filesystem::path path, uint64_t limit) : path_(std::move(path)), limit_(limit) {}

  // Text that the disk refuses is dropped: the broker must go on even when it cannot be logged.
  void Append(std::string_view text);

 private:
  std::filesystem::path path_;
  uint64_t limit_;
};

}  // namespace bulkhead::client
