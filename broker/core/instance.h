#pragma once

// What the core stores of each instance of an agent, and the orders that it gives about their
// lives.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/control/events.h"

namespace bulkhead::core {

// How a life ended.
struct LifeOutcome {
  bool ok() const { return exit_code == 0; }

  std::string how;  // Follows the instance's name in a sentence: "exited with code 3".
  std::optional<int32_t> exit_code;
  std::optional<int32_t> signal;
  bool lost = false;                 // The sandbox vanished.
  std::optional<wire::Ended> limit;  // The limit that the life hit.
  // An interruption or a shortage is not the agent's fault, so the agent starts again and its mail
  // loses no attempt.
  std::optional<bool> interrupted;      // By a logout or a reboot.
  std::optional<std::string> shortage;  // What the host lacked: "free processes".
  std::optional<bool> no_sandbox;       // No sandbox could be made.

  BH_FIELDS(how, exit_code, signal, lost, limit, interrupted, shortage, no_sandbox)
};

// Where an instance stands. LifeState has the finer states of the life of a kLiving one.
enum class Phase {
  kIdle,  // The instance starts when it is wanted.
  kLiving,
  kBackingOff,
  kGone,  // The instance has exited for good.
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
  std::optional<std::string> creator;  // Who created it, if it is a named instance.
  Phase phase = Phase::kIdle;
  uint64_t lives = 0;
  uint32_t short_lives = 0;    // Brief lives in a row that took no message.
  std::optional<Instant> due;  // When its back-off ends.
  std::optional<LifeOutcome> ending;
  bool paused = false;
  std::optional<bool> halted;       // A spent budget is why it is paused.
  std::optional<bool> filled_disk;  // Filling the host's disk is why it is paused.
  uint64_t sent = 0;                // Messages; stored with the row's next change.
  uint64_t received = 0;

  // These members are about the present life, or else the last.
  LifeId life{};
  std::string volume;
  std::optional<std::string> base;  // Its template, unless that is its agent's first.
  Instant born_at;
  std::optional<StopReason> stopping;
  bool worked = false;  // The life has received a message.
  bool failed = false;  // The life's work on a message failed.
  std::optional<MessageId> last_received;
  std::optional<bool> empties_volume;  // `restart --fresh` waits for the life's end.
  std::optional<uint64_t> cpu_ms;      // CPU time that has been charged to budgets.

  // These members are not stored.
  Instant active_at;
  bool finished_work = false;
  bool frozen = false;     // The life is in LifeState::kIdle, and mail must wake it.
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
  std::string volume;  // Empty if the volume has been removed.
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
  kUnsaved,   // The shell found unsaved work.
};
BH_ENUM_NAMES(KeptFor, "topology", "check", "unsaved")

struct KeptVolume {
  std::string volume;
  std::optional<std::string> base;
  std::optional<MessageId> message;  // The last that a life on the volume received.
  std::optional<KeptFor> why;

  BH_FIELDS(volume, base, message, why)
};

inline InstanceRef PlaceOf(const Instance& instance) {
  return {instance.name, instance.life,  instance.volume, instance.phase == Phase::kLiving,
          instance.base, instance.paused};
}

// What a session asks of its LifeTable, once its batch is stored.
struct LifeOrder {
  enum class Kind {
    kStart,
    kKill,
    kFreeze,
    kThaw,
    kForget,  // The life's ending is in the batch.
    kEmptyVolume,
    kRemoveVolume,
    kCheckVolume,  // NoteVolumeChecked answers it.
  };

  Kind kind = Kind::kStart;
  InstanceRef place;
};

// A volume that belongs to one life or one named instance has this in its name. Any other lasts as
// long as the session.
inline constexpr char kTemporaryVolumeMark = '@';

inline bool IsTemporaryVolume(std::string_view volume) {
  return volume.find(kTemporaryVolumeMark) != std::string_view::npos;
}

inline std::string_view InstanceOfVolume(std::string_view volume) {
  return volume.substr(0, volume.find(kTemporaryVolumeMark));
}

}  // namespace bulkhead::core
