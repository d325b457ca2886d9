#pragma once

#include <optional>
#include <string>

#include "protocol/control/events.h"

namespace bulkhead::core {

// How a life ended.
struct LifeOutcome {
  bool ok() const { return exit_code == 0; }

  std::string how;  // Follows the instance's name.
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  bool lost = false;                 // Its sandbox vanished.
  std::optional<wire::Ended> limit;  // That it hit.
  // Neither of these two is the agent's fault, so it starts again and its mail loses no attempt.
  std::optional<bool> interrupted;      // By a logout or a reboot.
  std::optional<std::string> shortage;  // What the host lacked: "free processes".
  std::optional<bool> no_sandbox;       // None could be made.

  BH_FIELDS(how, exit_code, signal, lost, limit, interrupted, shortage, no_sandbox)
};

enum class Phase {
  kIdle,  // It starts when it is wanted.
  kLiving,
  kBackingOff,
  kGone,  // It has exited for good.
};
BH_ENUM_NAMES(Phase, "idle", "living", "backing_off", "gone")

// Why the broker is ending a life.
enum class StopReason {
  kDown,
  kChanged,
  kUnneeded,
  kRemoved,
  kTimeout,
  kRestarted,
  kInterrupted,
  kShortage
};
BH_ENUM_NAMES(StopReason, "down", "changed", "unneeded", "removed", "timeout", "restarted",
              "interrupted", "shortage")

// An agent without replicas, one replica, or a named instance.
struct Instance {
  std::string name;
  std::optional<std::string> creator;  // Of a named instance.
  Phase phase = Phase::kIdle;
  uint64_t lives = 0;
  uint32_t short_lives = 0;    // In a row, that took no message.
  std::optional<Instant> due;  // When its back-off ends.
  std::optional<LifeOutcome> ending;
  bool paused = false;
  std::optional<bool> halted;       // It is a spent budget that pauses it.
  std::optional<bool> filled_disk;  // That is why it is paused, if it is.
  uint64_t sent = 0;                // Stored with the next change to anything else.
  uint64_t received = 0;

  // Of the present life, or the last.
  LifeId life{};
  std::string volume;
  std::optional<std::string> base;  // Its template, unless that is its agent's first.
  Instant born_at;
  std::optional<StopReason> stopping;
  bool worked = false;  // It has received a message.
  bool failed = false;  // Its work on one failed.
  std::optional<MessageId> last_received;
  std::optional<bool> empties_volume;  // When it has ended, for `restart --fresh`.
  std::optional<uint64_t> cpu_ms;      // That has been charged to budgets.

  // Not stored.
  Instant active_at;
  bool finished_work = false;
  bool frozen = false;
  bool entered = false;    // A command or a forwarded connection is open in it.
  uint32_t shortages = 0;  // Lives in a row that the host could not run.

  BH_FIELDS(name, creator, phase, lives, short_lives, due, ending, paused, sent, received, life,
            volume, base, born_at, stopping, worked, failed, last_received, halted, cpu_ms,
            empties_volume, filled_disk)
};

// A life, and where it runs or ran.
struct InstanceRef {
  std::string instance;
  LifeId life{};
  std::string volume;  // Empty if it has been removed.
  bool living = false;
  std::optional<std::string> base;
  bool paused = false;
  // For a visit to what was installed on an earlier template: that template's uppermost layer.
  std::optional<std::string> root;
};

// Why a volume is kept, if not for its agent's `keep`.
enum class KeptFor {
  kTopology,  // A change of topology removed its named instance.
  kCheck,     // Its named instance was stopped, and the shell is looking for unsaved work.
  kUnsaved,   // The shell found some.
};
BH_ENUM_NAMES(KeptFor, "topology", "check", "unsaved")

struct KeptVolume {
  std::string volume;
  std::optional<std::string> base;
  std::optional<MessageId> message;  // The last that was received in it.
  std::optional<KeptFor> why;

  BH_FIELDS(volume, base, message, why)
};

inline InstanceRef PlaceOf(const Instance& instance) {
  return {instance.name, instance.life,  instance.volume, instance.phase == Phase::kLiving,
          instance.base, instance.paused};
}

// What the core needs done to sandboxes, once its batch is stored.
struct LifeOrder {
  // kCheckVolume is answered by Session::VolumeChecked.
  enum class Kind { kStart, kKill, kFreeze, kThaw, kEmptyVolume, kRemoveVolume, kCheckVolume };

  Kind kind = Kind::kStart;
  InstanceRef place;
};

// A volume that belongs to one life or one named instance has this in its name. Any other lasts as
// long as the session.
inline constexpr char kPassingVolumeMark = '@';

inline std::string_view InstanceOfVolume(std::string_view volume) {
  return volume.substr(0, volume.find(kPassingVolumeMark));
}

}  // namespace bulkhead::core
