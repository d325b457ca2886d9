#pragma once

// One connection to the control socket, and the dispatch of its calls. Only the home's owner can
// reach that socket, and is the operator of every session.

#include <memory>

#include "broker/control/operator_call.h"
#include "broker/sessions/call_connection.h"

namespace bulkhead::control {

class ControlConnection : public sessions::CallConnection {
 public:
  ControlConnection(Broker& broker, gate::Connection& connection);
  ~ControlConnection() override;

 private:
  void OnCall(const sessions::CallFrame& frame) override;
  void OnClosed() override;

  // Decodes one of the operator's own calls, sees to what it needs, and starts its handler.
  template <class Op>
  void Serve(const sessions::CallFrame& frame);
  // Does an agent's operation as the operator of the frame's session.
  void ServeAsAgent(const sessions::CallFrame& frame);
  Result<OperatorCall> Prepare(const sessions::CallFrame& frame, const wire::Operation& op);

  Broker& broker_;
  std::shared_ptr<ConnectionState> state_;
};

}  // namespace bulkhead::control
