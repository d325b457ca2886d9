#pragma once

// How a life can end, and the words for it.

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/wire/fields.h"

namespace bulkhead::sandbox {

enum class Cause {
  kExited,
  kSignalled,
  kNoProgram,  // The sandbox was made, but the agent's program could not start in it.
  kNoSandbox,  // The sandbox could not be made, and nothing ran.
  kKilled,     // By Box::Kill.
  kLost,       // The sandbox vanished, or its supervisor broke the protocol.
  kNeverRan,   // An earlier broker ended while starting it, so it can be started again.
  // It hit the limit of that name, which the ending's detail states.
  kMemory,
  kProcesses,
  kDisk,
  kInterrupted,  // By a logout or a shutdown of the host, or it vanished while no broker ran.
};
BH_ENUM_NAMES(Cause, "exited", "signalled", "no_program", "no_sandbox", "killed", "lost",
              "never_ran", "memory", "processes", "disk", "interrupted")

constexpr bool IsLimit(Cause cause) {
  return cause == Cause::kMemory || cause == Cause::kProcesses || cause == Cause::kDisk;
}

// The detail of kNoSandbox when nothing says why.
inline constexpr const char* kUnexplainedFailure = "it ended before its supervisor answered";

// How a life ended.
struct Ending {
  // Follows the agent's name: "exited with code 3", "could not start: python9: no such program".
  std::string Describe() const;

  Cause cause = Cause::kLost;
  int32_t number = 0;  // The exit code, or the signal.
  std::string detail;  // The reason and its fix, where there is one. Safe for a terminal.
  std::optional<std::string> lost_files;  // Why a remote life's volume did not come back.
  // These two are not stored.
  std::optional<std::string> refusal;  // Why the back end is down, so that another kind may do.
  std::optional<double> cpu_seconds;   // All that the box has used.

  BH_FIELDS(cause, number, detail, lost_files)
};

}  // namespace bulkhead::sandbox
