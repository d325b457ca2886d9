#pragma once

#include <vector>

#include "broker/sessions/facilities.h"

namespace bulkhead::sessions {

class HostedSession;

// A frame whose envelope has been read. It points into the frame.
struct CallFrame {
  std::optional<uint64_t> id;
  std::string_view op;
  std::optional<wire::Body> client;  // A string, binary or a number.
  std::optional<uint64_t> done;
  bool quiet = false;
  std::optional<std::string_view> session;
  std::string_view frame;

  std::optional<std::string> ClientName() const;

  BH_FIELDS(id, op, client, done, quiet, session)
};

// The calls on one connection, on their way to a session's core or to the artifact service.
class CallConnection : public gate::FrameHandler {
 public:
  CallConnection(Facilities& facilities, gate::Connection& connection);
  ~CallConnection() override;

  gate::Connection& connection() { return connection_; }

  // Tries the call that was waiting for the store to work again.
  void RetryStalled();

 protected:
  virtual void OnCall(const CallFrame& request) = 0;
  void OnClosed() override;
  // Whether the call, and all behind it, must wait for RetryStalled.
  virtual bool Defers(const wire::Command& /*command*/) { return false; }

  // Does one of an agent's operations.
  void Dispatch(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                const CallFrame& request);
  void Refuse(const CallFrame& request, const Error& error);
  // While the store has failed: reads nothing more until the call can be tried again, or tries
  // it a last time once it has waited so long.
  void Stall(const CallFrame& request, std::optional<Duration> patience);
  // Whether this is the last try of a call that has waited so long.
  bool is_overdue() const { return is_overdue_; }
  // So that no answer overtakes one that a core has decided on.
  void CommitEarlierCalls();

  Facilities& facilities() { return facilities_; }
  core::ConnectionId id() const { return id_; }
  const ProcessId& process() const { return process_; }

 private:
  void OnFrame(std::string_view frame) override;
  void OnLull() override { CommitEarlierCalls(); }
  bool IsBusy() const override;

  void DispatchArtifactOp(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                          const CallFrame& request);

  Facilities& facilities_;
  gate::Connection& connection_;
  core::ConnectionId id_;
  ProcessId process_;
  std::vector<std::weak_ptr<HostedSession>> sessions_;  // Whose cores know this connection.
  std::shared_ptr<HostedSession> uncommitted_;
  std::unique_ptr<artifacts::ArtifactConnection> transfers_;
  std::optional<std::string> stalled_;
  std::optional<Timer> patience_;
  bool is_overdue_ = false;
};

}  // namespace bulkhead::sessions
