#pragma once

// The broker's hold on a sandbox of this host, through the warden that is its outermost process.

#include <cstdint>
#include <optional>

#include "base/fd.h"
#include "base/process.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/life_folder.h"

namespace bulkhead::sandbox {

// These two tell a logout or a shutdown of the host from a failure. Only signals to the warden
// count, since an agent can signal its own processes.
//
// Whether the warden has reported a SIGTERM or SIGHUP that the broker did not send.
bool WardenWasInterrupted(const LifeFolder& folder);

// Whether the warden has been sent one of those signals, by anyone, and has not yet run.
bool WardenHasSignalPending(const LifeFolder& folder);

// A pidfd of the warden that a life's folder names. It is empty if that has ended.
Fd OpenWarden(const LifeFolder& folder);

// Destroying the object leaves the sandbox as it is.
class WardenProcess {
 public:
  // `process` is the warden's pidfd.
  WardenProcess(Loop& loop, LifeFolder folder, Fd process)
      : loop_(loop), folder_(std::move(folder)), process_(std::move(process)) {}

  // Gives the socket of the stream link, once the supervisor has spoken on it.
  Task<Result<Fd>> Connect();
  // Known once Connect is done.
  std::optional<int32_t> supervisor_pid() const;

  // Kills everything in the sandbox, without its help. WaitUntilGone then ends in bounded time.
  void Destroy();
  // Ends when nothing of the sandbox is left, however that came about.
  Task<> WaitUntilGone();

 private:
  Task<> WaitForProcesses();
  Task<> KillEverHarder();
  void Thaw();

  Loop& loop_;
  LifeFolder folder_;
  Fd process_;  // The one whose end is awaited.
  std::optional<ProcessId> supervisor_;
  AsyncEvent given_up_;
  TaskGroup destroying_;
};

}  // namespace bulkhead::sandbox
