#pragma once

// The core of one session: every decision about its messages and its lives, and no I/O. Calls,
// commands and the time go in, and effects come out. It reads the store through a storage::View.
//
// Eight classes carry one `send`, and each owns one thing:
//
//   Session       the time, and the boundary at which effects leave
//   CallQueue     the call, from its arrival to its answer: repeats, waiting, and the answer's
//   frame CallHandlers  the table from each of the wire's operations to the code that does it
//   AtomicStep    the checks (links, keys, budgets, room), which all pass before anything changes
//   MessageFlow   the message's content, and its way from sent through held to settled
//   MessageTable  the message's record, with its holder and its deadline
//   MailboxIndex  the order of the messages in each mailbox
//   Ledger        the rows and the journal, which become the batch to store (in storage/)

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "base/limits.h"
#include "broker/core/commands.h"
#include "broker/core/effects.h"
#include "broker/core/life_commands.h"
#include "broker/core/session_view.h"
#include "storage/view.h"
#include "topologies/model.h"

namespace bulkhead::core {

// What a command's handler returns: nothing, or a Result.
template <class Command>
using AnswerTo = decltype(Handle(std::declval<SessionParts&>(), std::declval<const Command&>()));

// The same, for a caller who must also hear that the command could not be stored.
template <class Command>
using ResultOf =
    std::conditional_t<std::is_void_v<AnswerTo<Command>>, Result<void>, AnswerTo<Command>>;

// Once the store cannot be read, every call and command fails; those that return nothing fail at
// TakeEffects. After that, or after a batch could not be stored, load the session anew.
class Session {
 public:
  struct Options {
    uint64_t number = 0;  // Of the session's ledger.
    std::string name;
    std::shared_ptr<const topologies::Topology> topology;
    uint32_t epoch = 0;  // Higher than at any earlier load of this session.
    Limits limits;
    Duration idle_replica{};
    uint64_t checkpoint_changes = 16384;
    size_t front_size = 2048;  // With this many messages in memory, more go to the backlogs.
    // For a replay: the only instance that runs, when a cue says so. All that it sends is held.
    std::optional<std::string> replayed_instance;
    // The clock that deadlines follow, so that the `now` of each call only dates events. Without a
    // clock, `now` does both.
    std::function<Instant()> clock;
    // Whether the session starts again by itself after a logout or a reboot, or stops as at `down`.
    bool resumes = false;
  };

  // A session that has stored nothing is stopped, and has never run.
  static Result<std::unique_ptr<Session>> Load(const storage::View& view, Options options,
                                               Instant now);
  ~Session();

  // Takes a call of the agents' wire. Its answer comes out as an effect, perhaps much later.
  void Apply(Incoming call, Instant now);

  // Carries out one of the commands of commands.h or life_commands.h, and all that it sets off.
  template <class Command>
  AnswerTo<Command> Execute(const Command& command, Instant now) {
    if constexpr (std::is_void_v<AnswerTo<Command>>) {
      (void)RunHandler([&] { Handle(*parts_, command); }, now);
    } else {
      std::optional<AnswerTo<Command>> answer;
      BH_TRY(RunHandler([&] { answer.emplace(Handle(*parts_, command)); }, now));
      return std::move(*answer);
    }
  }

  const SessionView& view() const { return view_; }

  // When to execute the next Tick, by Options::clock.
  std::optional<Instant> NextDeadline() const;

  // Whether so much waits to be sent that the effects should be taken before the next call.
  bool IsBackedUp() const;
  Result<Effects> TakeEffects();

 private:
  explicit Session(std::unique_ptr<SessionParts> parts);

  Result<void> RunHandler(const std::function<void()>& handler, Instant now);

  std::unique_ptr<SessionParts> parts_;
  SessionView view_;
};

}  // namespace bulkhead::core
