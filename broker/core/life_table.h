#pragma once

// Every decision about the boxes (sandboxes of any kind) of one session: when one is made, adopted,
// frozen, killed or cleared away. The Roster says which instances should live; this table gets them
// there.
//
// It does no I/O and stores nothing. It is apart from Session because boxes run on while a failed
// store is closed, when the Session has been thrown away.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "broker/core/life_state.h"
#include "broker/core/life_table_commands.h"
#include "broker/core/session_view.h"

namespace bulkhead::core {

// A visitor is a command of the operator's, such as `exec`, that needs a sandbox. If the agent is
// not running, the visitor gets a visit: a life with no agent in it, over the agent's volume.
// Visits have numbers that no agent's life reaches, and the session knows nothing of them.
inline constexpr LifeId kFirstVisit{uint64_t{1} << 62};
constexpr bool IsVisit(LifeId life) { return life >= kFirstVisit; }

class LifeTable {
 public:
  // `session` is null while it is not loaded.
  LifeEffects Apply(const LifeTableCommand& command, const SessionView* session);

  LifeState StateOf(LifeId life) const;  // kGone for one that it does not have.
  bool IsStarting(LifeId life) const;
  bool IsBeingKilled(LifeId life) const;
  bool CanEnter(LifeId life) const;
  // Null if the life is gone, or its agent has left the topology.
  const topologies::Agent* DeclarationOf(LifeId life) const;
  // No box is left, nothing is being cleared away, and no snapshot is being taken.
  bool IsAtRest() const { return lives_.empty() && clearing_.empty() && !snapshot_; }
  // Adds what it knows to the row of the life's instance.
  void Describe(LifeId life, AgentInfo& info) const;

  // The life whose box the visitor may use at this moment. Nothing while the visitor must wait.
  std::optional<Result<LifeId>> AdmissionOf(VisitorId visitor) const;
  uint32_t visits_made() const { return visits_made_; }
  // Whether a box has the volume, or with `root` what the volume has on that earlier template.
  bool IsMounted(std::string_view volume, const std::optional<std::string>& root) const;
  // Fails while the life's files are in a box that does not share its volume.
  Result<void> CheckFilesAreHere(LifeId life) const;

  // These two are about an agent, an instance, or else all. The result is nothing while a box is
  // still being frozen or thawed.
  Result<void> CheckCanPause(const std::optional<std::string>& agent) const;
  std::optional<Result<void>> PauseResult(const std::optional<std::string>& agent) const;
  // After BeginSnapshotFreeze. Nothing until the boxes are frozen.
  std::optional<Result<void>> SnapshotFreezeResult() const;

  // Why an agent got no sandbox, through no fault of the host's, if one did since the last call.
  std::optional<Error> TakeSandboxFailure() { return std::exchange(sandbox_failure_, {}); }

 private:
  struct LifeRecord {
    LifeState state = LifeState::kWaiting;
    InstanceRef place;
    size_t choice = 0;  // These two are as in SandboxOrder.
    std::string fallback;
    std::optional<BoxOpened> box;  // Its `is_frozen` follows the last order.
    std::optional<Result<void>> settled = Result<void>();  // Of the last freeze or thaw, if done.
    LifeOutcome outcome{.how = "was stopped"};
    std::optional<LifeOrder::Kind> after_visit;  // What is then done to the volume.
  };
  struct Visitor {
    InstanceRef place;
    std::optional<Result<LifeId>> visit;
  };
  struct SnapshotFreeze {
    bool refuses_remote_files = true;
    std::optional<Result<void>> ordered;  // Nothing while some box is still starting or dying.
    std::vector<LifeOrder> put_off;
  };

  // life_table.cc
  void On(const OrdersStored& stored);
  void On(const KillAllLives& kill);
  void On(const BoxOpened& opened);
  void On(const BoxStarted& started);
  void On(const BoxIdled& idled);
  void On(const BoxSettled& settled);
  void On(const BoxEnded& ended);
  void On(const FolderCleared& cleared);
  void On(const SessionLoaded& loaded);
  void ClearLeftovers(const SessionLoaded& loaded);
  void NoteReboot(const std::vector<FoundLife>& found);
  void Raise(LifeRecord& life, LifeEvent event);
  void Follow(const LifeOrder& order);
  void LaunchWaiting();
  void FreezeOrThaw(LifeRecord& life);
  void ReportEnding(LifeRecord& life, bool was_killed);
  void Clear(LifeId life);
  void Issue(SandboxOrder::Kind kind, const LifeRecord& life);
  template <class Command>
  void Tell(Command command) {
    effects_.for_session.emplace_back(std::move(command));
  }
  bool CanFallBack(const LifeRecord& life) const;
  const LifeRecord* Find(LifeId life) const;

  // life_table_volumes.cc
  void On(const VisitorArrived& arrived);
  void On(const VisitorLeft& left);
  void On(const LifeEntered& entered);
  void On(const BoxVacated& vacated);
  void On(const VolumeSearched& searched);
  void On(const BeginSnapshotFreeze& begin);
  void On(const EndSnapshotFreeze& end);
  std::optional<Result<LifeId>> FindOrMakeVisit(const InstanceRef& place);
  bool CanRetire(const LifeRecord& life) const;
  void KeepWhileEntered(const LifeRecord& life);
  std::optional<Result<void>> FreezeForSnapshot();
  LifeRecord* VisitTo(std::string_view volume);
  const LifeRecord* AgentUsing(std::string_view volume) const;

  const SessionView* session_ = nullptr;  // These two are used only during Apply.
  LifeEffects effects_;
  std::string session_name_;  // These three are as when the session was last loaded.
  std::shared_ptr<const topologies::Topology> topology_;
  uint32_t epoch_ = 0;

  std::map<LifeId, LifeRecord> lives_;
  std::map<VisitorId, Visitor> visitors_;
  std::optional<SnapshotFreeze> snapshot_;
  std::set<LifeId> clearing_;  // Folders, until FolderCleared.
  // Lives that the session did not have when it was loaded. Each may hold any volume, so no box is
  // made until all are cleared away.
  std::set<LifeId> leftovers_;
  std::set<std::string> proven_kinds_;  // Of sandbox, that have started a box for this table.
  uint32_t visits_made_ = 0;
  std::optional<Error> sandbox_failure_;
};

}  // namespace bulkhead::core
