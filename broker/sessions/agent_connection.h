#pragma once

// A connection to one life's socket, and the checks on whose fault a failure on it is.
//
// A limit first shows as something else: a command that fails, or a client that dies. So the core
// hears of either only once the life's limits have been checked. If one was hit, the core hears of
// neither, and the life's end gives the real cause to all that the life held. A shutdown of the
// host, or a shortage of processes on it, shows in the same two ways.

#include <memory>
#include <optional>

#include "broker/sessions/call_connection.h"
#include "broker/sessions/shortage.h"

namespace bulkhead::sessions {

class AgentConnection : public CallConnection {
 public:
  AgentConnection(const CallServices& services, Shortages& shortages, gate::Connection& connection,
                  std::weak_ptr<HostedSession> session, core::LifeId life);

 private:
  void OnCall(const CallFrame& request) override;
  void OnClosed() override;
  bool Defers(const wire::AgentCall& command) override;

  // The box of the connection's life. Null unless the life holds a message.
  sandbox::Box* Worker() const;
  bool IsHolding() const;
  Task<> CheckCause(std::optional<Duration> shutdown_grace, bool checks_limits);
  Task<bool> IsShutDownWithin(Duration grace);
  void ReturnIfHostIsShort(const wire::AgentCall& command);

  Loop& loop_;
  Shortages& shortages_;
  std::weak_ptr<HostedSession> session_;
  core::LifeId life_;
  bool is_checked_ = false;  // The deferred call has been through CheckCause.
  bool has_left_ = true;     // The client has made no call, or `bye` was its last.
  TaskGroup tasks_;
};

}  // namespace bulkhead::sessions
