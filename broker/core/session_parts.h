#pragma once

// The inside of a Session, as the handlers of commands see it: its parts, and the rules by which
// the session as a whole runs and stops.

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "broker/core/call_queue.h"
#include "broker/core/scheduler.h"
#include "broker/core/session.h"

namespace bulkhead::core {

// A held session takes messages, but starts no agent yet.
enum class RunPhase { kStopped, kHeld, kRunning, kStopping };
BH_ENUM_NAMES(RunPhase, "stopped", "held", "running", "stopping")

// The stored state of the session's present run, or of its last.
struct RunState {
  RunPhase course = RunPhase::kStopped;
  bool end_when_idle = false;
  Instant started_at;
  std::optional<std::string> ended;  // Why the session stopped.
  std::optional<bool> ok;
  std::optional<bool> interrupted;  // A logout or a reboot stopped the session.

  BH_FIELDS(course, end_when_idle, started_at, ended, ok, interrupted)
};

struct SessionParts {
  SessionParts(const storage::View& view, Session::Options options, Instant now);

  // Runs `work` unless a read of the store has failed, and remembers the fault if one fails now.
  template <class Work>
  auto Guard(Work work) -> decltype(work()) {
    if (fault) return *fault;
    try {
      return work();
    } catch (const storage::Fault& thrown) {
      return *(fault = thrown.error);
    }
  }

  void SetTime(Instant date) {
    context.now = clock ? clock() : date;
    context.date = date;
  }
  SessionView view() { return SessionView(*this); }

  void SetRunPhase(RunPhase phase);
  // Runs the session again. Agents that have exited or are paused stay as they are.
  void Resume();
  void Stop(std::string why, std::optional<bool> ok);
  // Keeps a session that a reboot has stopped from being resumed by the next broker.
  void ForgetInterruption();
  // The refusal of a command that only a running session takes.
  Error NotRunning() const;

  // Tries again the calls that wait for the signals that have been raised.
  void WakeWaiting();
  // Makes dead letters of some of the mail that nobody is left to read.
  void DeadLetterClosedMail();
  // Starts and stops lives, and the session itself, after all that has changed in this step.
  void Schedule();

  std::string name;
  std::function<Instant()> clock;  // As in Session::Options.
  bool resumes;                    // As in Session::Options.
  Context context;
  RunState run;
  MessageFlow flow;
  Grants grants;
  Roster roster;
  Scheduler scheduler;
  Clients clients;
  Boards boards;
  ReceiverCalls receiver_calls;
  Budgets budgets;
  CallQueue calls;
  std::set<std::string> closed_mailboxes;  // Those that may still have mail that nobody will read.
  bool awaits_approvals = false;  // Nothing but approvals may be keeping the session from ending.
  bool wants_checkpoint = false;
  std::optional<Error> fault;

 private:
  void BoundStoredDeadlines();
  void RefuseMessagesIfStopped();
  void StopIfInterrupted();
  void EndIfOver();
};

// The rules of a topology. A replay's leave out what would stop or repeat the work of an agent that
// has no team around it.
Policy PolicyOf(std::shared_ptr<const topologies::Topology> topology, bool is_replay);

}  // namespace bulkhead::core
