#pragma once

#include <list>
#include <set>

#include "broker/secrets/secrets.h"
#include "broker/sessions/lives.h"

namespace bulkhead::sessions {

// A session in the running broker: the shell that stores what its core decides, and then does it.
class HostedSession : public std::enable_shared_from_this<HostedSession> {
 public:
  // `on_state` is called when it starts or stops running.
  HostedSession(Facilities& facilities, SessionRecord record, std::function<void()> on_state);
  ~HostedSession();

  const std::string& name() const { return record_.name; }
  const SessionRecord& record() const { return record_; }
  const SessionFolder& folder() const { return folder_; }
  const std::shared_ptr<const topologies::Topology>& topology() const { return topology_; }
  const topologies::Agent* FindAgent(std::string_view name) const;
  const secrets::Secrets& secrets() const { return secrets_; }
  Lives& lives() { return lives_; }
  const std::shared_ptr<egress::RecordedAnswers>& tapes() const { return tapes_; }
  bool IsFresh(std::string_view instance) const;
  // That of the ids of its new messages.
  uint32_t epoch() const { return facilities_.store.epoch() + record_.epoch_shift.value_or(0); }

  // Once for each opening of the store.
  void Load();
  // Throws the core away, and closes the connections that were using it, so that they resend.
  void Unload(Error why);
  // Throws it away for good. Connections stay, since they may serve other sessions.
  void Retire(Error why);
  // Null while it is not loaded, and then failure() says why. Call Commit after changing it.
  core::Session* core() { return core_.get(); }
  const Error& failure() const { return failure_; }
  bool awaits_store() const { return facilities_.store.failure().has_value(); }

  // Stores what the core has decided, and then sends and does it.
  void Commit();
  // The record is stored with the next Commit.
  void Amend(SessionRecord record, std::shared_ptr<const topologies::Topology> topology,
             secrets::Secrets secrets);
  // Adds an event to the journal soon.
  void Record(std::string_view event);
  // These are stored, and acted on, soon too.
  void ChargeTokens(std::string_view instance, uint64_t tokens);
  void ChargeCpu(core::LifeId life, Duration total);

  // Returns whether the connection is new to it.
  bool NoteCaller(core::ConnectionId connection) { return callers_.insert(connection).second; }
  void ConnectionClosed(core::ConnectionId connection);

  // Stops it, and kills whatever else of it runs, whether or not it is loaded.
  void Stop(std::string why);
  bool is_running() const { return running_; }
  bool IsAtRest() const { return !running_ && lives_.AreAllGone(); }
  core::SessionInfo Describe();
  // Fills in what has to be measured, and holds `info` until it has.
  void AddUsage(const std::shared_ptr<core::SessionInfo>& info);

  // Calls `step` now, and after every change to the session or its output until it returns true.
  void Until(std::function<bool()> step);
  void Notify();

 private:
  struct AbsentProcess {
    Fd process;
    std::unique_ptr<Watch> watch;
  };

  // Visits the rows of `info` that have a sandbox.
  void VisitRunning(core::SessionInfo& info,
                    const std::function<void(core::AgentInfo&, RunningLife&)>& visit);
  void Send(const std::vector<core::Outgoing>& outgoing);
  void SetRunning(bool running);
  void CommitSoon();
  void ArmTimer();
  void ArmMeter();
  void WatchAbsentProcesses();
  void AwaitAbsentRemoteProcesses();

  Facilities& facilities_;
  SessionRecord record_;
  SessionFolder folder_;
  std::function<void()> on_state_;
  std::shared_ptr<const topologies::Topology> topology_;
  secrets::Secrets secrets_;
  std::unique_ptr<core::Session> core_;
  Error failure_;
  bool record_changed_ = false;
  bool running_ = false;
  std::optional<std::string> unstored_stop_;  // Why it was stopped, until the store has that.
  std::shared_ptr<egress::RecordedAnswers> tapes_;
  Lives lives_;
  std::set<core::ConnectionId> callers_;
  std::list<AbsentProcess> absent_;
  Timer timer_;
  Instant timer_due_;
  std::list<std::function<bool()>> steps_;
  Timer notifier_;
  bool notifying_soon_ = false;
  Timer recorder_;
  Timer meter_;
};

}  // namespace bulkhead::sessions
