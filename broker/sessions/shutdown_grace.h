#pragma once

// How long the broker waits before it blames an agent for an end that a shutdown may have caused.
//
// A host that shuts down signals its processes one by one, so an agent may end before its warden
// has been told. After the wait the broker believes only the warden, so an agent that signals
// itself gains a delay and nothing else.

#include <csignal>
#include <cstdint>
#include <optional>

#include "base/time.h"

namespace bulkhead::sessions {

// After an end that SIGTERM or SIGHUP caused.
inline constexpr Duration kGraceAfterSignal = std::chrono::seconds(2);
// After an end whose cause does not show, where mail is at stake: a handler may have caught one.
inline constexpr Duration kGraceAfterExit{250};

constexpr bool EndedByStopSignal(std::optional<int32_t> exit_code, std::optional<int32_t> signal) {
  const int32_t number = signal.value_or(exit_code.value_or(0) - 128);  // As a shell reports it.
  return number == SIGTERM || number == SIGHUP;
}

}  // namespace bulkhead::sessions
