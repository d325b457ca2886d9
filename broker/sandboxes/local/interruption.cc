#include "broker/sandboxes/local/interruption.h"

#include <csignal>
#include <cstdlib>

#include "agentlink/supervisor/warden.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sandbox {

bool IsExitingOrGone(const ProcessId& process) {
  constexpr uint64_t kExitingFlag = 4;
  const Result<std::string> stat = ReadFile(Format("/proc/{}/stat", process.pid), 4 * kKiB);
  if (!stat || IdentifyProcess(process.pid) != process) return true;
  size_t at = stat->rfind(')');  // The flags are the 7th field after the name.
  for (int field = 0; field < 7 && at != std::string::npos; ++field) at = stat->find(' ', at + 1);
  return at == std::string::npos ||
         (std::strtoull(stat->c_str() + at, nullptr, 10) & kExitingFlag) != 0;
}

bool WardenWasInterrupted(const LifeFolder& folder) {
  const Result<std::string> log = ReadFile(folder.launch_log(), 64 * kKiB);
  return log && log->find(supervisor::kInterruptedLine) != std::string::npos;
}

bool WardenHasSignalPending(const LifeFolder& folder) {
  constexpr std::string_view kField = "\nShdPnd:";
  constexpr uint64_t kStopSignals = 1U << (SIGTERM - 1) | 1U << (SIGHUP - 1);
  const std::optional<ProcessId> warden = ReadProcessId(folder.warden());
  if (!warden) return false;
  const Result<std::string> status = ReadFile(Format("/proc/{}/status", warden->pid), 64 * kKiB);
  const size_t at = status ? status->find(kField) : std::string::npos;
  return at != std::string::npos &&
         (std::strtoull(status->c_str() + at + kField.size(), nullptr, 16) & kStopSignals) != 0;
}

}  // namespace bulkhead::sandbox
