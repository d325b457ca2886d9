#pragma once

#include "broker/egress/gateway.h"
#include "broker/gate/listener.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/templates/templates.h"
#include "broker/sessions/placement.h"
#include "broker/sessions/shortage.h"
#include "broker/sessions/store.h"

namespace bulkhead::sessions {

class HostedSession;

// Gives `done` the result of a Task or a Promise.
template <class Awaited, class Done>
Task<> PassOn(Awaited awaited, Done done) {
  done(co_await awaited);
}

// What a session's lives are run with.
struct LifeServices {
  Loop& loop;
  const Limits& limits;
  const Store& store;
  sandbox::Backend& sandboxes;
  templates::Templates& templates;
  Shortages& shortages;
  // Makes what serves a connection to a life's socket.
  std::function<std::unique_ptr<gate::FrameHandler>(gate::Connection&, HostedSession&,
                                                    core::LifeId)>
      make_connection;
};

// One sandbox with all that surrounds it: its socket, its network and its limits.
class RunningLife {
 public:
  // A visit is an idle sandbox for looking at a volume. The core knows nothing of it.
  enum class Kind { kNew, kAdopted, kVisit };

  // `on_change` is called when it has started or ended, and may destroy it.
  RunningLife(const LifeServices& services, HostedSession& session, core::InstanceRef place,
              Kind kind, std::function<void()> on_change);
  ~RunningLife();

  const core::InstanceRef& place() const { return place_; }
  Kind kind() const { return kind_; }
  bool is_launched() const { return launched_; }
  bool is_started() const { return started_; }
  bool is_killed() const { return killed_; }
  // Once every process is dead, all that it sent has been read, and all that it took is given back.
  const std::optional<sandbox::Ending>& ending() const { return ending_; }
  // With the ending: what the host was short of, if that is why it failed.
  const std::optional<std::string>& shortage() const { return shortage_; }
  bool has_ended() const { return has_ended_; }  // Its sandbox is gone.
  bool IsInterrupted() const;                    // As in sandbox::Box.
  bool IsEnding() const;

  // Null until it is launched.
  const sandbox::Box* box() const { return life_.get(); }
  // It has not started, and will move to another kind of sandbox if this one is down.
  bool MayFallBack() const;

  void Launch();
  void Kill();
  // Null unless it can be entered. Thaws a life that was frozen for being idle.
  sandbox::Box* Enter();
  // Keeps the core from retiring it, until no command or forwarded connection is left in it.
  void KeepWhileEntered();

  // A process in a remote box is named by its life and the box's number for it, so that no box can
  // speak of another's, or of this machine's.
  static std::optional<core::LifeId> LifeOfRemote(const ProcessId& process);
  // Tells the core when such a process has ended.
  void AwaitRemote(const ProcessId& process);

  bool CanHitLimit() const;
  // Only if it can. Tells, later, whether it has hit a limit and so is ending.
  void Inquire(std::function<void(bool)> done);

  void SetPaused(bool paused);
  // Keeps it frozen, whether or not it is paused.
  void SetStill(bool still);
  // Fails for one in a provider's box, whose volume is behind until it ends.
  Result<void> CheckFilesAreHere() const;
  bool is_changing_state() const { return life_ && life_->is_settling(); }
  std::optional<Error> TakeFreezeFailure() { return std::exchange(freeze_failure_, std::nullopt); }

  // After the session's topology or secrets have changed.
  void UpdateNetwork();

  void Describe(core::AgentInfo& info) const;
  Promise<sandbox::BoxUsage> Measure() {
    return life_ ? life_->Measure() : Supplied(sandbox::BoxUsage());
  }
  void NoteUpload(uint64_t bytes) {
    if (life_) life_->NoteUpload(bytes);
  }
  // Charges the CPU time that it has used to the budgets, unless that is under way.
  void MeterCpu();

 private:
  sandbox::LifeSpec Spec() const;
  Result<void> Listen();
  void FallBack(const std::string& refusal);
  Result<void> OpenNetwork(sandbox::LifeSpec& spec);
  Result<egress::NetworkPlan> PlanNetwork() const;
  sandbox::BoxEvents Events();
  void NotePauseSettled(const Result<void>& changed);
  void ChargeCpu(std::optional<double> seconds);
  bool IsBusy();
  void Changed() const;
  void NoteStarted();
  void NoteLostFiles(const std::string& why);
  Duration NoteAgentEnded(const sandbox::Ending& ending);
  void SettleShortage(const sandbox::Ending& ending);
  void NoteEnded(sandbox::Ending ending);

  const LifeServices& services_;
  HostedSession& session_;
  core::InstanceRef place_;
  Kind kind_;
  std::function<void()> on_change_;

  std::unique_ptr<gate::Listener> listener_;
  std::unique_ptr<egress::Gateway> gateway_;
  std::unique_ptr<sandbox::Box> life_;
  Placement placement_;

  std::vector<uint32_t> awaited_;  // Callers, until it is launched.

  bool launched_ = false;
  bool started_ = false;
  bool killed_ = false;
  bool has_ended_ = false;
  bool is_still_ = false;
  bool is_metering_ = false;
  std::optional<sandbox::Ending> ending_;
  std::optional<std::string> shortage_;
  Timer visitor_check_{services_.loop};
  uint64_t activity_ = 0;  // Messages and bytes, when it was last asked whether it is busy.
  std::optional<Error> freeze_failure_;
  Timer failure_{services_.loop};
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
