#pragma once

// The inside of a Session, for the files that implement it.

#include "broker/core/call_queue.h"
#include "broker/core/scheduler.h"

namespace bulkhead::core {

enum class RunPhase { kStopped, kHeld, kRunning, kStopping };
BH_ENUM_NAMES(RunPhase, "stopped", "held", "running", "stopping")

struct RunState {
  RunPhase course = RunPhase::kStopped;
  bool end_when_idle = false;
  Instant started_at;
  std::optional<std::string> ended;
  std::optional<bool> ok;
  std::optional<bool> interrupted;  // A logout or a reboot stopped it.

  BH_FIELDS(course, end_when_idle, started_at, ended, ok, interrupted)
};

// Without what would stop or repeat the work of an agent that has no team around it.
std::shared_ptr<const topologies::Topology> ForRehearsal(const topologies::Topology& topology);

struct Session::State {
  State(const storage::View& view, Options options, Instant now);

  // Runs `work`, unless the store has failed; and notes it if it does.
  template <class Work>
  auto Guard(Work work) -> decltype(work()) {
    if (fault) return *fault;
    try {
      return work();
    } catch (const storage::Fault& thrown) {
      return *(fault = thrown.error);
    }
  }

  // The same for a change, which is followed by all that it sets off.
  template <class Change>
  void Act(Instant now, Change change) {
    (void)Guard([&]() -> Result<void> {
      SetTime(now);
      change();
      WakeWaiting();
      return {};
    });
  }

  void SetTime(Instant date) {
    context.now = clock ? clock() : date;
    context.date = date;
  }
  void BoundStoredDeadlines();
  // Unlike Open and Start, it leaves agents that have exited or are paused as they are.
  void Resume();
  void StopIfInterrupted();
  void ForgetInterruption();  // So that a session that a reboot has stopped stays so.
  void SetRunPhase(RunPhase course);
  void SaveRunState();
  void Stop(std::string why, std::optional<bool> ok);
  void WakeWaiting();
  void DeadLetterClosedMail();
  void Schedule();
  void EndIfOver();
  void DescribeGuards(SessionInfo& info);
  std::optional<std::string> CallerOf(LifeId life) const;

  std::string name;
  std::function<Instant()> clock;  // These two are as in Options.
  bool resumes;
  Context context;
  RunState standing;
  MessageFlow post;
  Grants grants;
  Roster roster;
  Scheduler scheduler;
  Clients clients;
  Boards boards;
  Reading reading;
  Budgets budgets;
  CallQueue switchboard;
  std::set<std::string> closed_mailboxes;  // That may still have mail to bury.
  bool awaits_approvals = false;           // Only they may keep it from ending.
  bool wants_checkpoint = false;
  std::optional<Error> fault;
};

}  // namespace bulkhead::core
