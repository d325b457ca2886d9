#pragma once

// Starts the broker of one home on demand, under a keeper. The keeper is the broker's parent. It
// writes the broker's log, and starts the broker again if that crashes while sessions run.
// Otherwise it ends with the broker.

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/spawn.h"
#include "base/time.h"
#include "broker/home/home.h"

namespace bulkhead::client {

// How long a broker may take to listen, or its predecessor to leave.
inline constexpr std::chrono::seconds kLaunchTimeout{60};

class Launcher {
 public:
  // Uses the home that the environment names, and the programs beside the running one.
  static Result<Launcher> Find();

  // For a user's program: uses the programs beside `program`, or else beside the `bulkhead` on
  // PATH.
  static Result<Launcher> FindBeside(fs::path program);

  // `programs` is the absolute path of the folder that holds `bulkhead` and `bulkhead-broker`.
  Launcher(Home home, fs::path programs) : home_(std::move(home)), programs_(std::move(programs)) {}

  const Home& home() const { return home_; }
  fs::path broker_program() const { return programs_ / "bulkhead-broker"; }

  bool BrokerListens() const;
  bool SessionsLive() const;

  // Returns once a broker listens, and starts one under a keeper if need be. Any number of
  // processes may do this at once. If the broker cannot start, the error quotes what it printed.
  Result<void> EnsureBroker() const;

  // Call after a broker has exited. Returns once its keeper has too, or another broker is starting.
  void AwaitKeeperExit() const;

 private:
  Home home_;
  fs::path programs_;
};

// Starts a program in a session of its own, with nothing of this process but a few well-known
// variables: no working folder, signal state or descriptor. Its standard `streams` are those given,
// and /dev/null for kDevNull. Safe in a process with threads.
Result<pid_t> SpawnApart(const Home& home, const fs::path& program, std::vector<std::string> argv,
                         const std::array<int, 3>& streams);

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
  BoundedLog(fs::path path, uint64_t limit) : path_(std::move(path)), limit_(limit) {}

  // Text that the disk refuses is dropped: the broker must go on even when it cannot be logged.
  void Append(std::string_view text);

 private:
  fs::path path_;
  uint64_t limit_;
};

}  // namespace bulkhead::client
