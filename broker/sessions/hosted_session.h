#pragma once

// A session in the running broker: the shell around its core. Every change goes through here, and
// is stored before any of its frames is sent or any of its orders for sandboxes is carried out.

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/core/session.h"
#include "broker/loop/loop.h"
#include "broker/secrets/secrets.h"
#include "broker/sessions/lives.h"
#include "broker/sessions/open_connections.h"
#include "broker/sessions/record.h"
#include "broker/sessions/steady_clock.h"
#include "broker/sessions/store.h"

namespace bulkhead::sessions {

// What the broker's configuration says of all its sessions.
struct SessionSettings {
  fs::path folder;  // That has each session's folder.
  Limits limits;
  Duration idle_replica{};
  bool resumes = false;  // Sessions start again by themselves after a logout or a reboot.
};

// An event whose waiters never run inside the change, such as a commit, that wakes them.
class DeferredEvent {
 public:
  explicit DeferredEvent(Loop& loop) : timer_(loop) {}

  Task<> Wait() { co_await event_.Wait(); }

  // Wakes all that wait, on a later turn of the loop and within `delay`.
  void Notify(Duration delay = {}) {
    if (!event_.has_waiters() || (timer_.armed() && delay_ <= delay)) return;
    delay_ = delay;
    timer_.Set(delay, [this] { event_.NotifyAll(); });
  }

 private:
  AsyncEvent event_;
  Timer timer_;
  Duration delay_{};
};

class HostedSession : public std::enable_shared_from_this<HostedSession> {
 public:
  // The calls that came together on one connection. They are stored in one write, and answered,
  // when the turn is destroyed.
  class Turn {
   public:
    explicit Turn(std::shared_ptr<HostedSession> session) : session_(std::move(session)) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { session_->Commit(); }

    const std::shared_ptr<HostedSession>& session() const { return session_; }
    // The session must be loaded.
    void Apply(core::Incoming&& call) const {
      session_->core_->Apply(std::move(call), Now());
      if (session_->core_->IsBackedUp()) session_->Commit();
    }

   private:
    std::shared_ptr<HostedSession> session_;
  };

  // `on_state` is called when the session starts or stops running.
  HostedSession(Loop& loop, Store& store, OpenConnections& connections, const SteadyClock& clock,
                const LifeServices& life_services, const SessionSettings& settings,
                SessionRecord record, std::function<void()> on_state);
  ~HostedSession();

  const std::string& name() const { return record_.name; }
  const SessionRecord& record() const { return record_; }
  const SessionFolder& folder() const { return folder_; }
  const std::shared_ptr<const topologies::Topology>& topology() const { return topology_; }
  const topologies::Agent* FindAgent(std::string_view name) const;
  const secrets::Secrets& secrets() const { return secrets_; }
  Lives& lives() { return lives_; }
  const std::shared_ptr<egress::RecordedAnswers>& recordings() const { return recordings_; }
  bool IsFresh(std::string_view instance) const;
  // The epoch in the ids of the session's new messages.
  uint32_t epoch() const { return store_.epoch() + record_.epoch_shift.value_or(0); }

  // Loads the core from the store, once for each opening of the store.
  void Load();
  // Throws the core away, and closes the connections that were using it, so that they resend.
  void Unload(Error why);
  // Throws the core away for good. Connections stay, since they may serve other sessions.
  void Retire(Error why);

  // Null while the core is not loaded. It may be unloaded during any change or co_await.
  const core::SessionView* view() const { return core_ ? &core_->view() : nullptr; }
  Result<void> CheckLoaded() const { return core_ ? Result<void>() : failure_; }
  const Error& failure() const { return failure_; }  // Why the core is not loaded.
  bool awaits_store() const { return store_.failure().has_value(); }
  bool is_running() const { return running_; }
  bool IsAtRest() const { return !running_ && lives_.IsAtRest(); }
  core::SessionInfo Describe();
  // The session's rows as they are at this instant, with every change so far.
  Result<storage::FrozenRange> FreezeRows();

  // Has the core execute a command, and commits. On success the change survives a crash of the
  // broker, and after Store::Sync a loss of power too.
  template <class Command>
  core::ResultOf<Command> Change(const Command& command) {
    core::ResultOf<Command> result = Execute(command);
    Commit();
    if (result) BH_TRY(CheckLoaded());
    return result;
  }
  // The same, but the commit is the next that anyone makes, or else follows on the loop's next
  // turn. So several changes are stored in one write.
  template <class Command>
  core::ResultOf<Command> ChangeSoon(const Command& command) {
    CommitSoon();
    return Execute(command);
  }
  // Executes what the session's LifeTable has decided, and commits once.
  void ChangeAll(const std::vector<core::LifeEffects::ForSession>& commands);
  // Replaces the session's record, which is stored as with ChangeSoon.
  void Amend(SessionRecord record, std::shared_ptr<const topologies::Topology> topology,
             secrets::Secrets secrets);
  // Stops the session, and kills whatever else of it runs, whether or not it is loaded.
  void Stop(std::string why, std::optional<bool> ok = std::nullopt);

  // Call before a connection's turn. Returns whether the connection is new to the core.
  bool NoteCaller(core::ConnectionId connection) { return callers_.insert(connection).second; }
  void CloseConnection(core::ConnectionId connection);
  // The same once `wait` has finished. Meanwhile the connection's clients get no more mail.
  void CloseConnectionAfter(core::ConnectionId connection, Task<> wait);

  // Whoever awaits one of these must keep the session alive meanwhile.
  Task<> AwaitRest();
  Task<> AwaitStopFinished();  // Returns at once unless the session is stopping.
  Task<> AwaitRemoval();
  // These three also return when the session starts, stops, is loaded or is unloaded.
  Task<> AwaitEvents() { return journal_grew_.Wait(); }
  Task<> AwaitOutput() { return output_grew_.Wait(); }
  Task<> AwaitLivesChange() { return lives_changed_.Wait(); }
  void NoteOutput() { output_grew_.Notify(); }
  void NoteLivesChanged() { lives_changed_.Notify(); }

 private:
  template <class Command>
  core::ResultOf<Command> Execute(const Command& command) {
    BH_TRY(CheckLoaded());
    if constexpr (std::is_void_v<core::AnswerTo<Command>>) {
      core_->Execute(command, Now());
      return {};
    } else {
      return core_->Execute(command, Now());
    }
  }
  void Commit();
  void CommitSoon();
  Result<void> LoadCore();
  void DropCore(Error why);
  void SetRunning(bool running);
  void NoteStateChanged();
  void ArmTick();
  void ArmMeter();
  void WatchAbsentProcesses();
  Task<> EndProcessAtExit(ProcessId process, Fd exit);
  Task<> CloseAfter(core::ConnectionId connection, Task<> wait);
  Task<> FinishStopWithoutCore();

  Loop& loop_;
  Store& store_;
  OpenConnections& connections_;
  const SteadyClock& clock_;
  const SessionSettings& settings_;
  SessionRecord record_;
  SessionFolder folder_;
  std::function<void()> on_state_;
  std::shared_ptr<const topologies::Topology> topology_;
  secrets::Secrets secrets_;
  std::unique_ptr<core::Session> core_;
  Error failure_;
  bool record_changed_ = false;
  bool running_ = false;
  bool is_retired_ = false;
  std::optional<std::string> unstored_stop_;  // Why the session was stopped, until that is stored.
  std::set<core::ConnectionId> callers_;      // The connections that the core knows.
  DeferredEvent state_changed_{loop_};
  DeferredEvent lives_changed_{loop_};
  DeferredEvent journal_grew_{loop_};
  DeferredEvent output_grew_{loop_};
  Timer commit_timer_{loop_};
  Timer tick_timer_{loop_};
  Instant tick_due_;
  Timer meter_{loop_};
  std::shared_ptr<egress::RecordedAnswers> recordings_;
  Lives lives_;
  TaskGroup process_watches_;  // They end with the core.
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
