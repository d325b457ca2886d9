#include "broker/sandboxes/backend/ending.h"

#include "base/format.h"

namespace bulkhead::sandbox {

std::string Ending::Describe() const {
  switch (cause) {
    case Cause::kExited:
      return Format("exited with code {}{}", number, detail.empty() ? "" : "; " + detail);
    case Cause::kSignalled: {
      const char* name = sigabbrev_np(number);
      return Format("was killed by signal {}{}", number,
                    name != nullptr ? Format(" (SIG{})", name) : "");
    }
    case Cause::kNoProgram:
      return "could not start: " + detail;
    case Cause::kNoSandbox:
      return "could not get a sandbox: " + detail;
    case Cause::kKilled:
    case Cause::kNeverRan:
      return "was stopped";
    case Cause::kMemory:
      return Format("ran out of memory ({})", detail);
    case Cause::kProcesses:
      return Format("ran out of processes ({})", detail);
    case Cause::kDisk:
      return Format("ran out of disk ({})", detail);
    case Cause::kInterrupted:
      return detail.empty() ? "was stopped by a signal from outside, as at a logout or a reboot"
                            : "was lost while no broker ran, as at a reboot: " + detail;
    case Cause::kLost:
      break;
  }
  return detail.empty() ? "was lost" : "was lost: " + detail;
}

}  // namespace bulkhead::sandbox
