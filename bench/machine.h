#pragma once

// The machine on which a benchmark runs: what it is, where its folders are, pinning to a core, and
// what a process takes of it.

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/path.h"
#include "base/result.h"
#include "protocol/wire/fields.h"

namespace bulkhead::bench {

// Where a figure was taken.
struct MachineInfo {
  static MachineInfo Describe();
  std::string ToString() const;

  std::string version;  // Of Bulkhead.
  std::string cpu;
  uint32_t cores = 0;
  std::string kernel;
  bool store_in_memory = false;  // The scratch home is on a tmpfs, where a sync costs nothing.

  BH_FIELDS(version, cpu, cores, kernel, store_in_memory)
};

// The folder that this program is in.
fs::path ProgramFolder();
// The folder of the benchmark's helper programs and scripts: ProgramFolder in a build, and a
// private folder once installed.
fs::path PrivateFolder();

// The folder that scratch homes are made in.
std::string ScratchFolder();

// The bytes of disk that a folder and all in it take.
uint64_t DiskUse(const fs::path& folder);

// Confines this process, and all that it starts, to one core, and says which.
Result<uint32_t> PinToOneCore();

// The most memory that a process has had resident, in MiB.
Result<double> PeakMemory(pid_t pid);

// What a process holds now, and what all its threads have used so far.
struct ProcessFootprint {
  static Result<ProcessFootprint> Of(pid_t pid);

  uint64_t resident_bytes = 0;
  uint64_t descriptors = 0;
  uint64_t cpu_ns = 0;
  uint64_t wake_ups = 0;  // Of the threads that are alive.
};

}  // namespace bulkhead::bench
