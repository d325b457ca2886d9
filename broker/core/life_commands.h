#pragma once

// The commands by which a session is told what has become of sandboxes and volumes, mostly by its
// LifeTable, and by which the operator restarts an agent. commands.h says what a command is.

#include <string>

#include "base/result.h"
#include "broker/core/instance.h"
#include "protocol/control/calls.h"

namespace bulkhead::core {

struct SessionParts;

Result<void> Handle(SessionParts& parts, const control::RestartAgent& restart);

// Only once the life's sandbox is dead and all that it sent has been applied.
struct EndLife {
  LifeId life{};
  LifeOutcome ending;
};
void Handle(SessionParts& parts, const EndLife& end);

// Right after loading, for a life whose sandbox went while no broker ran: what it held comes back
// before any deadline can pass. EndLife must still follow.
struct NoteVanished {
  LifeId life{};
};
void Handle(SessionParts& parts, const NoteVanished& note);

// Right after loading: no new life gets a number up to this one.
struct SkipLifeNumbers {
  LifeId last{};
};
void Handle(SessionParts& parts, const SkipLifeNumbers& skip);

// Adds the event to the journal.
void Handle(SessionParts& parts, const FellBack& event);

// A life in which a command runs is not stopped for being unneeded.
struct NoteEntered {
  LifeId life{};
  bool entered = false;
};
void Handle(SessionParts& parts, const NoteEntered& note);

// A life that was frozen for being idle is ordered thawed when it has an answer or mail.
struct NoteFrozen {
  LifeId life{};
  bool frozen = false;
};
void Handle(SessionParts& parts, const NoteFrozen& note);

// Pauses a life's instance, and records that it was filling the host's disk.
struct PauseForDisk {
  LifeId life{};
};
void Handle(SessionParts& parts, const PauseForDisk& pause);

// Takes back a message whose work failed for want of `lacking`, at no cost of an attempt.
struct ReturnForShortage {
  LifeId life{};
  MessageId message;
  std::string lacking;
};
void Handle(SessionParts& parts, const ReturnForShortage& shortage);

// Starts a replica of a range that has no life for now, as entered. Does nothing to any other.
struct StartForCommand {
  std::string name;
};
void Handle(SessionParts& parts, const StartForCommand& start);

// Answers the order kCheckVolume.
struct NoteVolumeChecked {
  std::string volume;
  bool has_unsaved_work = false;
};
void Handle(SessionParts& parts, const NoteVolumeChecked& note);

// For a kept volume that the operator removes.
struct ForgetVolume {
  std::string volume;
};
void Handle(SessionParts& parts, const ForgetVolume& forget);

}  // namespace bulkhead::core
