#pragma once

// What /proc says of a sandbox. Everything here blocks, and may run on any thread.

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/process.h"

namespace bulkhead::cgroups {

struct ProcessStatus {
  char state = 0;  // As ps(1) has it.
  pid_t parent = 0;
  double cpu_seconds = 0;  // With that of the children that it has reaped.
  uint64_t resident = 0;
};

std::optional<ProcessStatus> StatusOf(pid_t pid);

// All that is below a process, parents before their children; nothing if it has ended. `visit` gets
// each before its children are listed.
std::vector<pid_t> Descendants(const ProcessId& root, const std::function<void(pid_t)>& visit = {});

// The memory that only killing a sandbox's processes frees: their anonymous pages, and the files in
// their /tmp and /dev/shm. A page that a fork shares counts for each process.
uint64_t MemoryHeldBy(const std::vector<pid_t>& processes);

// Whether the user that sandboxes run as has more than `count` processes and threads, as
// RLIMIT_NPROC counts them. For a root broker, every other user's count.
bool SandboxUserHasMoreThan(uint64_t count);

// Whether one of a process's threads is running, ready to, or waiting for the disk.
bool IsWorking(pid_t pid);

}  // namespace bulkhead::cgroups
