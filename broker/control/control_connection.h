#pragma once

#include "broker/control/broker.h"
#include "broker/control/guards.h"
#include "broker/control/pending_work.h"
#include "broker/control/sandbox_access.h"
#include "broker/control/template_calls.h"
#include "broker/control/web_service.h"
#include "broker/sessions/call_connection.h"
#include "protocol/control/snapshot_calls.h"
#include "protocol/control/volume_calls.h"

namespace bulkhead::control {

// One connection to the control socket. Only the home's owner can reach that, and is the operator
// of every session.
class ControlConnection : public sessions::CallConnection {
 public:
  ControlConnection(Broker& broker, gate::Connection& connection)
      : CallConnection(broker.call_services(), connection),
        broker_(broker),
        inside_(broker.loop()) {}

 private:
  using Session = sessions::Directory::Session;

  void OnCall(const sessions::CallFrame& request) override;
  void OnClosed() override;

  // Returns whether the call is one of the variant's.
  template <class Variant>
  bool TryAs(const sessions::CallFrame& request);
  Result<void> Serve(const sessions::CallFrame& request, Command& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, InsideCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, TemplateCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, WebCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, GuardCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, snapshots::SnapshotCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::CallFrame& request, VolumeCommand& command,
                     const Responder& respond);
  Result<void> SetPaused(const sessions::CallFrame& request,
                         const std::optional<std::string>& agent, bool paused,
                         const Responder& respond);

  Result<Session> SessionOf(const sessions::CallFrame& request) const;
  Result<Session> LoadedSessionOf(const sessions::CallFrame& request) const;

  // An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(const sessions::CallFrame& request, Up& up, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Identify& identify, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Start& start, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Down& down, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Remove& remove, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Prune& prune, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Ps& ps, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Logs& logs, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Events& events, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Progress& progress, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Restart& restart, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Pause& pause, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Resume& resume, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, DeadList& list, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, DeadRetry& retry, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, DeadDrop& drop, const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, BrokerStatus& status,
                  const Responder& respond);
  Result<void> Do(const sessions::CallFrame& request, Shutdown& shutdown, const Responder& respond);

  Broker& broker_;
  SandboxAccess inside_;
  std::shared_ptr<PendingWork> errands_ = std::make_shared<PendingWork>();
};

}  // namespace bulkhead::control
