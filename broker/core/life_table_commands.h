#pragma once

// What goes into a LifeTable, and what comes out.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/result.h"
#include "broker/core/instance.h"
#include "broker/core/life_commands.h"

namespace bulkhead::core {

// What can be seen of a life's box before it is adopted.
struct FoundLife {
  InstanceRef place;
  bool is_undisturbed = false;   // It runs on this host, and no shutdown has signalled it.
  bool was_interrupted = false;  // A logout or a shutdown has signalled it.
  bool has_vanished = false;     // It is gone, with no ending of the agent's own.
  bool has_run = false;
  std::string fallback;  // As in SandboxOrder.
};

// The session has been loaded, by a new broker or after a failure of the store. The commands that
// this causes must precede the session's first effects.
struct SessionLoaded {
  uint32_t epoch = 0;
  std::vector<FoundLife> lives;      // One for each that the session has.
  std::set<LifeId> folders;          // The lives that have a folder.
  std::vector<std::string> volumes;  // On the disk.
};
// The session's batch is stored, so the orders that came with it may be followed.
struct OrdersStored {
  std::vector<LifeOrder> orders;
};
// Ends every life and visit, even while the session is not loaded.
struct KillAllLives {};

enum class VisitorId : uint64_t {};
// Someone wants a box over a volume: that of the life that uses the volume, or else a visit, which
// is a life that runs no agent. A visit ends when its last visitor has left.
struct VisitorArrived {
  VisitorId visitor{};
  InstanceRef place;
};
struct VisitorLeft {
  VisitorId visitor{};
};
// A command or a connection is being opened in the life's box.
struct LifeEntered {
  LifeId life{};
};

// Freezes every box that can change a lasting volume. Until the freeze ends, no box is made or
// killed, and no volume is removed. A box that keeps its files elsewhere runs on, unless refused.
struct BeginSnapshotFreeze {
  bool refuses_remote_files = true;
};
struct EndSnapshotFreeze {};

// Answers kCreate and kAdopt, unless BoxEnded does.
struct BoxOpened {
  LifeId life{};
  std::string kind;
  bool pauses = true;
  bool shares_volume = true;  // If not, the volume is behind until the box has ended.
  bool is_frozen = false;
};
struct BoxStarted {
  LifeId life{};
};
struct BoxIdled {
  LifeId life{};
};
// Answers the last kFreeze or kThaw, unless BoxEnded does.
struct BoxSettled {
  LifeId life{};
  Result<void> result;
  bool is_frozen = false;
};
// Answers kWatchVisitors: no command or connection is left in the box.
struct BoxVacated {
  LifeId life{};
};
// Every process in the box is dead, and all that they sent has been applied to the session.
struct BoxEnded {
  LifeId life{};
  LifeOutcome outcome;
  bool never_ran = false;              // As in LifeEvent.
  std::optional<std::string> refusal;  // Why the back end is down.
};
// Answers kClear.
struct FolderCleared {
  LifeId life{};
};
// Answers kCheckVolume.
struct VolumeSearched {
  std::string volume;
  bool has_unsaved_work = false;
  uint32_t visits_made = 0;  // When the search began.
};

using LifeTableCommand =
    std::variant<SessionLoaded, OrdersStored, KillAllLives, VisitorArrived, VisitorLeft,
                 LifeEntered, BeginSnapshotFreeze, EndSnapshotFreeze, BoxOpened, BoxStarted,
                 BoxIdled, BoxSettled, BoxVacated, BoxEnded, FolderCleared, VolumeSearched>;

struct SandboxOrder {
  enum class Kind {
    kCreate,
    kAdopt,
    kKill,
    kFreeze,
    kThaw,
    kWatchVisitors,
    kClear,  // Destroy whatever is left in the life's folder, and remove the folder.
    kEmptyVolume,
    kRemoveVolume,
    kCheckVolume,
  };

  Kind kind = Kind::kCreate;
  InstanceRef place;
  size_t choice = 0;     // Which of the agent's kinds of sandbox to create.
  std::string fallback;  // Why that is not the first: "e2b is down: connection refused".
};

// What one command caused. Both lists are to be followed, in order, before the next command.
struct LifeEffects {
  using ForSession = std::variant<EndLife, NoteVanished, NoteEntered, NoteFrozen, FellBack,
                                  NoteVolumeChecked, SkipLifeNumbers>;

  std::vector<SandboxOrder> orders;
  std::vector<ForSession> for_session;
};

}  // namespace bulkhead::core
