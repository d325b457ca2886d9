#pragma once

// Names, lists and waits for the processes of this machine. base/spawn.h starts them.

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace bulkhead {

// Names one process for good, though its pid may be used again, in this boot or a later one.
struct ProcessId {
  int32_t pid = 0;
  uint64_t birth = 0;  // A digest of the boot and the start time.

  bool operator==(const ProcessId&) const = default;
};

// Nothing when there is no such process.
std::optional<ProcessId> IdentifyProcess(pid_t pid);
// True already while the process closes its files on its way out, and for a zombie.
bool IsExitingOrGone(const ProcessId& process);

// Gives a pidfd, which is readable once the process has ended.
Result<Fd> WatchProcess(pid_t pid);
// Gives the pidfd of that very process. It is empty if the process is already gone.
Fd OpenProcess(const ProcessId& process);

// Waits until a child has ended, reaps it, and gives its wait status, or -1 if it is no child.
int WaitForChild(pid_t pid);

// The processes in /proc, or the threads in a process's `task` folder.
std::vector<pid_t> ListProcesses(const std::string& folder = "/proc");

}  // namespace bulkhead
