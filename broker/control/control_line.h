#pragma once

#include "broker/control/broker.h"
#include "broker/control/errands.h"
#include "broker/control/guard_calls.h"
#include "broker/control/inside.h"
#include "broker/control/template_calls.h"
#include "broker/control/volume_calls.h"
#include "broker/control/web_service.h"
#include "broker/host/line.h"
#include "broker/snapshots/calls.h"

namespace bulkhead::control {

// One connection to the control socket. Only the home's owner can reach that, and is the operator
// of every session.
class ControlLine : public host::Line {
 public:
  ControlLine(Broker& broker, gate::Connection& connection)
      : Line(broker.facilities(), connection), broker_(broker), inside_(broker.facilities().loop) {}

 private:
  using Session = host::Directory::Session;

  void OnCall(const host::Request& request) override;
  void OnClosed() override;

  // Returns whether the call is one of the variant's.
  template <class Variant>
  bool TryAs(const host::Request& request);
  Result<void> Serve(const host::Request& request, Command& command, const Responder& respond);
  Result<void> Serve(const host::Request& request, InsideCommand& command,
                     const Responder& respond);
  Result<void> Serve(const host::Request& request, TemplateCommand& command,
                     const Responder& respond);
  Result<void> Serve(const host::Request& request, WebCommand& command, const Responder& respond);
  Result<void> Serve(const host::Request& request, GuardCommand& command, const Responder& respond);
  Result<void> Serve(const host::Request& request, snapshots::Command& command,
                     const Responder& respond);
  Result<void> Serve(const host::Request& request, VolumeCommand& command,
                     const Responder& respond);
  Result<void> SetPaused(const host::Request& request, const std::optional<std::string>& agent,
                         bool paused, const Responder& respond);

  Result<Session> SessionOf(const host::Request& request) const;
  Result<Session> LoadedSessionOf(const host::Request& request) const;

  // An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(const host::Request& request, Up& up, const Responder& respond);
  Result<void> Do(const host::Request& request, Identify& identify, const Responder& respond);
  Result<void> Do(const host::Request& request, Start& start, const Responder& respond);
  Result<void> Do(const host::Request& request, Down& down, const Responder& respond);
  Result<void> Do(const host::Request& request, Remove& remove, const Responder& respond);
  Result<void> Do(const host::Request& request, Prune& prune, const Responder& respond);
  Result<void> Do(const host::Request& request, Ps& ps, const Responder& respond);
  Result<void> Do(const host::Request& request, Logs& logs, const Responder& respond);
  Result<void> Do(const host::Request& request, Events& events, const Responder& respond);
  Result<void> Do(const host::Request& request, Progress& progress, const Responder& respond);
  Result<void> Do(const host::Request& request, Restart& restart, const Responder& respond);
  Result<void> Do(const host::Request& request, Pause& pause, const Responder& respond);
  Result<void> Do(const host::Request& request, Resume& resume, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadList& list, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadRetry& retry, const Responder& respond);
  Result<void> Do(const host::Request& request, DeadDrop& drop, const Responder& respond);
  Result<void> Do(const host::Request& request, BrokerStatus& status, const Responder& respond);
  Result<void> Do(const host::Request& request, Shutdown& shutdown, const Responder& respond);

  Broker& broker_;
  Inside inside_;
  std::shared_ptr<Errands> errands_ = std::make_shared<Errands>();
};

}  // namespace bulkhead::control
