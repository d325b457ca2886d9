#pragma once

// Runs a provider's program once, without blocking the loop.

#include <functional>
#include <optional>
#include <string>

#include "broker/loop/loop.h"
#include "broker/sandboxes/providers/program.h"

namespace bulkhead::providers {

struct ProviderCallOptions {
  std::optional<Duration> timeout;  // From the program's start.
  // Setting this kills the program, which then fails with kCancelled unless it had exited.
  AsyncEvent* cancel = nullptr;
  std::function<void(pid_t)> spawned;  // As in ProviderInvocation.
  std::function<void(Fd)> on_stream;   // With this, the program's stdin and stdout are a stream.
};

struct ProviderOutcome {
  Result<std::string> printed;
  bool has_started = true;
  bool was_stopped = false;  // By its timeout, or by being cancelled.
};

inline Error Cancelled() { return {Code::kCancelled, "it was cancelled"}; }

// It ends when the program's process has.
Task<ProviderOutcome> CallProgram(Loop& loop, ProviderInvocation invocation,
                                  ProviderCallOptions options);

}  // namespace bulkhead::providers
