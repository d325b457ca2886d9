#include "bench/machine.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <fstream>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/units.h"
#include "base/version.h"

namespace bulkhead::bench {
namespace {

// From a file of lines such as "name: value".
std::optional<std::string> Lookup(const std::string& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t value = line.find_first_not_of(": \t", name.size());
    if (line.starts_with(name) && value != std::string::npos) return line.substr(value);
  }
  return std::nullopt;
}

// From a line of /proc's such as "name: 12 kB". It is 0 for a thread that has just ended.
uint64_t StatusNumber(const fs::path& task, std::string_view name) {
  return std::strtoull(Lookup(task / "status", name).value_or("").c_str(), nullptr, 10);
}

}  // namespace

MachineInfo MachineInfo::Describe() {
  utsname system{};
  uname(&system);
  struct statfs disk {};
  statfs(ScratchFolder().c_str(), &disk);
  return {.version = std::string(Version()),
          .cpu = Lookup("/proc/cpuinfo", "model name").value_or(system.machine),
          .cores = static_cast<uint32_t>(sysconf(_SC_NPROCESSORS_ONLN)),
          .kernel = system.release,
          .store_in_memory = disk.f_type == TMPFS_MAGIC};
}

std::string MachineInfo::ToString() const {
  return Format("Bulkhead {} on {}, {} cores, Linux {}{}", version, cpu, cores, kernel,
                store_in_memory ? "; the store is in memory, so set TMPDIR to time a disk" : "");
}

fs::path ProgramFolder() {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path();
}

fs::path PrivateFolder() {
  std::error_code error;
  if (exists(ProgramFolder() / "bench", error)) return ProgramFolder();
  return ProgramFolder().parent_path() / "lib/bulkhead";
}

std::string ScratchFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

uint64_t DiskUse(const fs::path& folder) {
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0) return 0;
  uint64_t total = status.st_blocks * S_BLKSIZE;
  if (!S_ISDIR(status.st_mode)) return total / status.st_nlink;
  for (const std::string& name : NamesIn(folder)) total += DiskUse(folder / name);
  return total;
}

Result<uint32_t> PinToOneCore() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return FailErrno("cannot list the cores");
  // The last one, since the first tends to get the interrupts.
  uint32_t core = CPU_SETSIZE - 1;
  while (!CPU_ISSET(core, &cores)) --core;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) return FailErrno("cannot pin to a core");
  return core;
}

Result<double> PeakMemory(pid_t pid) {
  const std::optional<std::string> kib = Lookup(Format("/proc/{}/status", pid), "VmHWM");
  if (!kib) return Fail(Code::kFailed, "cannot read the memory of process {}", pid);
  return std::strtod(kib->c_str(), nullptr) / 1024;
}

Result<ProcessFootprint> ProcessFootprint::Of(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    return Fail(Code::kFailed, "process {} has ended", pid);
  }
  const fs::path process = Format("/proc/{}", pid);
  ProcessFootprint footprint{
      .resident_bytes = StatusNumber(process, "VmRSS") * kKiB,
      .descriptors = NamesIn(process / "fd").size(),
      .cpu_ns = static_cast<uint64_t>(used.tv_sec * 1'000'000'000 + used.tv_nsec)};
  for (const std::string& task : NamesIn(process / "task")) {
    footprint.wake_ups += StatusNumber(process / "task" / task, "voluntary_ctxt_switches");
  }
  return footprint;
}

}  // namespace bulkhead::bench
