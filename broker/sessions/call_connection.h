#pragma once

// The calls on one connection, on their way to a session's core or to the artifact service. An
// agent's connection and the operator's both build on this.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "broker/artifacts/connection.h"
#include "broker/gate/connection.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/store_outage.h"

namespace bulkhead::sessions {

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

// What every CallConnection is made from.
struct CallServices {
  Loop& loop;
  Store& store;
  StoreOutage& outage;
  OpenConnections& connections;
  artifacts::ArtifactService& artifacts;
  const Limits& limits;
};

class CallConnection : public gate::FrameHandler {
 public:
  CallConnection(const CallServices& services, gate::Connection& connection);
  ~CallConnection() override;

 protected:
  virtual void OnCall(const CallFrame& request) = 0;
  void OnClosed() override;
  // Whether the call, and all behind it, must wait for RetryStalled.
  virtual bool Defers(const wire::AgentCall& /*command*/) { return false; }
  void RetryStalled();

  // Does one of the operations of the agents' wire.
  void Dispatch(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                const CallFrame& request);
  void Refuse(const CallFrame& request, const Error& error);
  // While the store has failed: reads nothing more, and gives the call to OnCall again when the
  // store is back, or a last time once the call has waited for `patience`.
  void Stall(const CallFrame& request, std::optional<Duration> patience);
  // Whether this is the last try of a stalled call. Stalling it again refuses it.
  bool is_overdue() const { return is_overdue_; }
  // Call before answering in any other way, so that no answer overtakes one of a core's.
  void CommitEarlierCalls() { turn_.reset(); }

  gate::Connection& connection() { return connection_; }
  core::ConnectionId id() const { return id_; }
  const ProcessId& process() const { return process_; }

 private:
  void OnFrame(std::string_view frame) override;
  void OnLull() override { CommitEarlierCalls(); }
  bool IsBusy() const override;

  void DispatchArtifactOp(const std::shared_ptr<HostedSession>& session, core::LifeId life,
                          const CallFrame& request);
  Task<> RetryAfter(Task<> wait, bool is_last_try);

  const CallServices& services_;
  gate::Connection& connection_;
  core::ConnectionId id_;
  ProcessId process_;
  std::vector<std::weak_ptr<HostedSession>> sessions_;  // Whose cores know this connection.
  std::optional<HostedSession::Turn> turn_;
  std::unique_ptr<artifacts::ArtifactConnection> transfers_;
  std::optional<std::string> stalled_;  // The frame that all later ones wait behind.
  bool is_overdue_ = false;
  TaskGroup retries_;
};

}  // namespace bulkhead::sessions
