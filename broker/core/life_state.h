#pragma once

// The state machine of one life: its states, its events, and the table of transitions. LifeTable
// raises the events, and LifeTable::Raise says what entering each state causes.

#include <optional>

namespace bulkhead::core {

enum class LifeState {
  kWaiting,     // It has no box yet. A new life begins here.
  kStarting,    // Its box is being made.
  kAdopting,    // Its box is being taken over. A life that an earlier broker left begins here.
  kRunning,     // Its box is frozen in this state only if its instance is paused.
  kIdle,        // Its box is frozen until the agent is needed.
  kInSnapshot,  // Its box is frozen while its volume is copied.
  kCancelling,  // Its box is being killed, and has not started.
  kKilling,
  kEnded,  // Its box is gone. Its folder has the ending, until the store has it.
  kGone,
};

enum class LifeEvent {
  kTurnCame,
  kStarted,
  kRefused,   // The back end is down, and the agent names another kind of sandbox.
  kNeverRan,  // The earlier broker ended before it had started the agent.
  kIdled,
  kWoken,
  kSnapshotBegan,
  kSnapshotEnded,
  kKilled,
  kEnded,
  kForgotten,  // The store has the ending, or has no use for it.
};

// An event that has no row for a state changes nothing, and gives nothing here.
constexpr std::optional<LifeState> NextState(LifeState state, LifeEvent event) {
  using S = LifeState;
  using E = LifeEvent;
  struct Transition {
    S from;
    E event;
    S to;
  };
  // clang-format off
  constexpr Transition kTransitions[] = {
      {S::kWaiting,    E::kTurnCame,      S::kStarting},
      {S::kWaiting,    E::kKilled,        S::kEnded},
      {S::kStarting,   E::kStarted,       S::kRunning},
      {S::kStarting,   E::kRefused,       S::kWaiting},
      {S::kStarting,   E::kKilled,        S::kCancelling},
      {S::kStarting,   E::kEnded,         S::kEnded},
      {S::kAdopting,   E::kStarted,       S::kRunning},
      {S::kAdopting,   E::kNeverRan,      S::kWaiting},
      {S::kAdopting,   E::kKilled,        S::kKilling},
      {S::kAdopting,   E::kEnded,         S::kEnded},
      {S::kRunning,    E::kIdled,         S::kIdle},
      {S::kRunning,    E::kSnapshotBegan, S::kInSnapshot},
      {S::kRunning,    E::kKilled,        S::kKilling},
      {S::kRunning,    E::kEnded,         S::kEnded},
      {S::kIdle,       E::kWoken,         S::kRunning},
      {S::kIdle,       E::kSnapshotBegan, S::kInSnapshot},
      {S::kIdle,       E::kKilled,        S::kKilling},
      {S::kIdle,       E::kEnded,         S::kEnded},
      {S::kInSnapshot, E::kSnapshotEnded, S::kRunning},
      {S::kInSnapshot, E::kKilled,        S::kKilling},  // A kill waits for the snapshot's end.
      {S::kInSnapshot, E::kEnded,         S::kEnded},
      {S::kCancelling, E::kStarted,       S::kKilling},
      {S::kCancelling, E::kKilled,        S::kCancelling},
      {S::kCancelling, E::kEnded,         S::kEnded},
      {S::kKilling,    E::kKilled,        S::kKilling},  // The store may have closed meanwhile.
      {S::kKilling,    E::kEnded,         S::kEnded},
      {S::kEnded,      E::kForgotten,     S::kGone},
  };
  // clang-format on
  for (const Transition& row : kTransitions) {
    if (row.from == state && row.event == event) return row.to;
  }
  return std::nullopt;
}

}  // namespace bulkhead::core
