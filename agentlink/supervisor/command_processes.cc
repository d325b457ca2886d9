#include "agentlink/supervisor/command_processes.h"

#include <algorithm>

#include "base/format.h"
#include "protocol/link/words.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLongestTimeout = std::chrono::years(100);  // The clock cannot count much more.

Result<ChildProcess> SpawnShell(const SpawnOptions& options) {
  for (const char* shell : {"bash", "/bin/bash", "sh", "/bin/sh"}) {
    Result<ChildProcess> child = Spawn({shell}, options);
    if (child || child.error().code != Code::kNotFound) return child;
  }
  return Fail(Code::kNotFound,
              "the sandbox has neither bash nor sh; `exec` and `cp` need no shell");
}

}  // namespace

Result<CommandProcesses> CommandProcesses::Start(const OpenExec& open) {
  const SpawnOptions options{.terminal = open.terminal, .minded = true};
  BH_ASSIGN(ChildProcess child,
            open.argv.empty() ? SpawnShell(options) : Spawn(AsStrings(open.argv), options));
  if (!open.timeout_ms) return CommandProcesses(std::move(child), std::nullopt);
  return CommandProcesses(std::move(child),
                          Clock::now() + std::min(*open.timeout_ms, kLongestTimeout));
}

CommandProcesses::CommandProcesses(CommandProcesses&& other) noexcept
    : child_(std::exchange(other.child_, {})),
      deadline_(other.deadline_),
      exit_code_(other.exit_code_),
      timed_out_(other.timed_out_) {}

CommandProcesses::~CommandProcesses() {
  if (child_.pid != 0) KillFamily(child_.pid);
}

bool CommandProcesses::Reaped(pid_t pid, int exit_code) {
  if (child_.pid == 0 || (pid != kEveryProcess && pid != child_.pid)) return false;
  child_.pid = 0;
  deadline_.reset();
  exit_code_ = exit_code;
  return true;
}

void CommandProcesses::WantDeadline(Poller& poller) const {
  if (deadline_) poller.WakeAt(*deadline_);
}

bool CommandProcesses::KeepDeadline() {
  if (!deadline_ || Clock::now() < *deadline_) return false;
  deadline_.reset();
  timed_out_ = true;
  KillFamily(child_.pid);
  return true;
}

}  // namespace bulkhead::supervisor
