#include "base/process.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/format.h"

namespace bulkhead {
namespace {

uint64_t BootNumber() {
  const Result<std::string> id = ReadFile("/proc/sys/kernel/random/boot_id", 64);
  return id ? std::strtoull(id->c_str(), nullptr, 16) : 0;
}

}  // namespace

std::optional<ProcessId> IdentifyProcess(pid_t pid) {
  static const uint64_t kBoot = BootNumber();
  const Result<std::string> stat = ReadFile(Format("/proc/{}/stat", pid), 4096);
  if (!stat) return std::nullopt;
  // The start time is the 20th field after the name, which may itself hold spaces and brackets.
  size_t at = stat->rfind(')');
  for (int field = 0; field < 20 && at != std::string::npos; ++field) at = stat->find(' ', at + 1);
  if (at == std::string::npos) return std::nullopt;
  return ProcessId{pid, (kBoot << 32) ^ std::strtoull(stat->c_str() + at, nullptr, 10)};
}

Fd OpenProcess(const ProcessId& process) {
  Fd fd(static_cast<int>(syscall(SYS_pidfd_open, process.pid, 0)));
  // Checked after opening, so that the descriptor cannot belong to a successor.
  if (IdentifyProcess(process.pid) != process) fd.Reset();
  return fd;
}

}  // namespace bulkhead
