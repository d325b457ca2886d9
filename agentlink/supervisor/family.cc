#include "agentlink/supervisor/family.h"

#include <algorithm>

#include "base/format.h"
#include "protocol/link/words.h"

namespace bulkhead::supervisor {
namespace {

constexpr Duration kLongestTimeout = std::chrono::years(100);  // The clock cannot count much more.

Result<Child> SpawnShell(const SpawnOptions& options) {
  for (const char* shell : {"bash", "/bin/bash", "sh", "/bin/sh"}) {
    Result<Child> child = Spawn({shell}, options);
    if (child || child.error().code != Code::kNotFound) return child;
  }
  return Fail(Code::kNotFound,
              "the sandbox has neither bash nor sh; `exec` and `cp` need no shell");
}

}  // namespace

Result<Family> Family::Start(const OpenExec& open) {
  const SpawnOptions options{.terminal = open.terminal, .minded = true};
  BH_ASSIGN(Child child,
            open.argv.empty() ? SpawnShell(options) : Spawn(AsStrings(open.argv), options));
  if (!open.timeout_ms) return Family(std::move(child), std::nullopt);
  return Family(std::move(child), Clock::now() + std::min(*open.timeout_ms, kLongestTimeout));
}

Family::Family(Family&& other) noexcept
    : child_(std::exchange(other.child_, {})),
      deadline_(other.deadline_),
      exit_code_(other.exit_code_),
      timed_out_(other.timed_out_) {}

Family::~Family() {
  if (child_.pid != 0) KillFamily(child_.pid);
}

bool Family::Reaped(pid_t pid, int exit_code) {
  if (child_.pid == 0 || (pid != kEveryProcess && pid != child_.pid)) return false;
  child_.pid = 0;
  deadline_.reset();
  exit_code_ = exit_code;
  return true;
}

void Family::WantDeadline(Poller& poller) const {
  if (deadline_) poller.WakeAt(*deadline_);
}

bool Family::KeepDeadline() {
  if (!deadline_ || Clock::now() < *deadline_) return false;
  deadline_.reset();
  timed_out_ = true;
  KillFamily(child_.pid);
  return true;
}

}  // namespace bulkhead::supervisor
