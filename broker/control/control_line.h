#pragma once

#include "broker/control/broker.h"
#include "broker/control/execs.h"
#include "broker/control/responder.h"
#include "broker/host/line.h"

namespace bulkhead::control {

// One connection to the control socket. Only the home's owner can reach that, and is the operator
// of every session.
class ControlLine : public host::Line {
 public:
  ControlLine(Broker& broker, gate::Connection& connection)
      : Line(broker.facilities(), connection), broker_(broker) {}

 private:
  using Session = host::Directory::Session;

  void OnCall(const host::Request& request) override;
  void OnClosed() override;

  Result<Session> SessionOf(const host::Request& request) const;
  Result<Session> LoadedSessionOf(const host::Request& request) const;

  // An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(const host::Request& request, Up& up, const Responder& respond);
  Result<void> Do(const host::Request& request, Start& start, const Responder& respond);
  Result<void> Do(const host::Request& request, Down& down, const Responder& respond);
  Result<void> Do(const host::Request& request, Remove& remove, const Responder& respond);
  Result<void> Do(const host::Request& request, Prune& prune, const Responder& respond);
  Result<void> Do(const host::Request& request, Ps& ps, const Responder& respond);
  Result<void> Do(const host::Request& request, Logs& logs, const Responder& respond);
  Result<void> Do(const host::Request& request, Events& events, const Responder& respond);
  Result<void> Do(const host::Request& request, Exec& exec, const Responder& respond);
  Result<void> Do(const host::Request& request, ExecWrite& write, const Responder& respond);
  Result<void> Do(const host::Request& request, ExecRead& read, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadList& list, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadRetry& retry, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadDrop& drop, const Responder& respond);
  Result<void> Do(const host::Request& request, BrokerStatus& status, const Responder& respond);
  Result<void> Do(const host::Request& request, Shutdown& shutdown, const Responder& respond);

  Broker& broker_;
  Execs execs_;
  // Sessions that this connection has held, which nobody else will start.
  std::shared_ptr<std::vector<std::weak_ptr<host::HostedSession>>> held_ =
      std::make_shared<std::vector<std::weak_ptr<host::HostedSession>>>();
};

}  // namespace bulkhead::control
