#pragma once

#include "broker/sessions/call_connection.h"

namespace bulkhead::sessions {

class RunningLife;

// The calls of one life.
//
// A limit first shows as something else: a command that fails, or a client that dies. So the core
// hears of either only once the limits have been looked at. If one was hit it hears of neither, and
// the life's end gives the cause to all that it held.
// A shutdown of the host, or a shortage of processes on it, shows in the same ways.
class AgentConnection : public CallConnection {
 public:
  AgentConnection(Facilities& facilities, gate::Connection& connection,
                  std::weak_ptr<HostedSession> session, core::LifeId life);

 private:
  void OnCall(const CallFrame& request) override;
  void OnClosed() override;
  bool Defers(const wire::Command& command) override;

  // Null unless the life holds a message.
  RunningLife* Worker() const;
  bool DefersForShutdown(const wire::Command& command);
  void AwaitShutdown(Duration left);
  bool ClosesLater();
  void ReturnIfHostIsShort(const wire::Command& command);
  // Null unless the life holds a message and may have hit a limit.
  RunningLife* LifeToCheck() const;

  std::weak_ptr<HostedSession> session_;
  core::LifeId life_;
  bool is_inquiring_ = false;
  bool is_cleared_ = false;  // The deferred call may go on.
  bool has_waited_ = false;  // The deferred call has had its time for a shutdown to show.
  Timer shutdown_check_{facilities().loop};
  bool has_left_ = true;  // It has made no call, or `bye` was its last.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace bulkhead::sessions
