#include "base/process.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include <sys/wait.h>
#include "base/format.h"
#include "base/path.h"

namespace bulkhead {
namespace {

uint64_t BootNumber() {
  const Result<std::string> id = ReadFile("/proc/sys/kernel/random/boot_id", 64);
  return id ? std::strtoull(id->c_str(), nullptr, 16) : 0;
}

// Fields are counted from the process's name, which may itself hold spaces and brackets.
std::optional<uint64_t> StatField(pid_t pid, int number) {
  const Result<std::string> stat = ReadFile(Format("/proc/{}/stat", pid), 4096);
  size_t at = stat ? stat->rfind(')') : std::string::npos;
  for (; number > 0 && at != std::string::npos; --number) at = stat->find(' ', at + 1);
  if (at == std::string::npos) return std::nullopt;
  return std::strtoull(stat->c_str() + at, nullptr, 10);
}

}  // namespace

std::optional<ProcessId> IdentifyProcess(pid_t pid) {
  constexpr int kStartTimeField = 20;
  static const uint64_t kBoot = BootNumber();
  const std::optional<uint64_t> start = StatField(pid, kStartTimeField);
  return start ? std::optional(ProcessId{pid, (kBoot << 32) ^ *start}) : std::nullopt;
}

bool IsExitingOrGone(const ProcessId& process) {
  constexpr int kFlagsField = 7;
  constexpr uint64_t kExitingFlag = 4;
  const std::optional<uint64_t> flags = StatField(process.pid, kFlagsField);
  return !flags || (*flags & kExitingFlag) != 0 || IdentifyProcess(process.pid) != process;
}

Result<Fd> WatchProcess(pid_t pid) {
  Fd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!fd) return FailErrno("cannot watch process {}", pid);
  return fd;
}

Fd OpenProcess(const ProcessId& process) {
  Result<Fd> fd = WatchProcess(process.pid);
  // Checked after opening, so that the descriptor cannot belong to a successor.
  return fd && IdentifyProcess(process.pid) == process ? std::move(*fd) : Fd();
}

int WaitForChild(pid_t pid) {
  int status = -1;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

std::vector<pid_t> ListProcesses(const std::string& folder) {
  std::vector<pid_t> pids;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (pid > 0) pids.push_back(pid);
  }
  return pids;
}

}  // namespace bulkhead
