#include "broker/sandbox/interruption.h"

#include <csignal>
#include <cstdlib>

#include "agentlink/wire/codec.h"
#include "base/format.h"
#include "base/units.h"
#include "broker/sandbox/host_backend.h"

namespace bulkhead::sandbox {

bool WardenWasInterrupted(const LifeFolder& folder) {
  const Result<std::string> log = ReadFile(folder.launch_log(), 64 * kKiB);
  return log && log->find(supervisor::kInterruptedLine) != std::string::npos;
}

bool WardenHasSignalPending(const LifeFolder& folder) {
  constexpr std::string_view kField = "\nShdPnd:";
  constexpr uint64_t kStopSignals = 1U << (SIGTERM - 1) | 1U << (SIGHUP - 1);
  const std::optional<ProcessId> warden = WardenOf(folder);
  if (!warden) return false;
  const Result<std::string> status = ReadFile(Format("/proc/{}/status", warden->pid), 64 * kKiB);
  const size_t at = status ? status->find(kField) : std::string::npos;
  return at != std::string::npos &&
         (std::strtoull(status->c_str() + at + kField.size(), nullptr, 16) & kStopSignals) != 0;
}

bool HasVanished(const LifeFolder& folder) {
  if (WardenWasInterrupted(folder)) return true;
  if (const Result<std::string> packed = ReadFile(folder.ending(), 64 * kKiB)) {
    if (const Result<Ending> ending = wire::Decode<Ending>(*packed)) {
      return ending->cause == Cause::kInterrupted;
    }
  }
  const std::optional<ProcessId> warden = WardenOf(folder);
  return !warden || IdentifyProcess(warden->pid) != warden;
}

}  // namespace bulkhead::sandbox
