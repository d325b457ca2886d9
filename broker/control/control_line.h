#pragma once

#include "broker/control/broker.h"
#include "broker/control/errands.h"
#include "broker/control/inside.h"
#include "broker/control/template_calls.h"
#include "broker/control/web_service.h"
#include "broker/sessions/line.h"
#include "protocol/control/guard_calls.h"
#include "protocol/control/snapshot_calls.h"
#include "protocol/control/volume_calls.h"

namespace bulkhead::control {

// One connection to the control socket. Only the home's owner can reach that, and is the operator
// of every session.
class ControlLine : public sessions::Line {
 public:
  ControlLine(Broker& broker, gate::Connection& connection)
      : Line(broker.facilities(), connection), broker_(broker), inside_(broker.facilities().loop) {}

 private:
  using Session = sessions::Directory::Session;

  void OnCall(const sessions::Request& request) override;
  void OnClosed() override;

  // Returns whether the call is one of the variant's.
  template <class Variant>
  bool TryAs(const sessions::Request& request);
  Result<void> Serve(const sessions::Request& request, Command& command, const Responder& respond);
  Result<void> Serve(const sessions::Request& request, InsideCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::Request& request, TemplateCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::Request& request, WebCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::Request& request, GuardCommand& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::Request& request, snapshots::Command& command,
                     const Responder& respond);
  Result<void> Serve(const sessions::Request& request, VolumeCommand& command,
                     const Responder& respond);
  Result<void> SetPaused(const sessions::Request& request, const std::optional<std::string>& agent,
                         bool paused, const Responder& respond);

  Result<Session> SessionOf(const sessions::Request& request) const;
  Result<Session> LoadedSessionOf(const sessions::Request& request) const;

  // An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(const sessions::Request& request, Up& up, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Identify& identify, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Start& start, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Down& down, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Remove& remove, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Prune& prune, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Ps& ps, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Logs& logs, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Events& events, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Progress& progress, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Restart& restart, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Pause& pause, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Resume& resume, const Responder& respond);
  Result<void> Do(const sessions::Request& request, DeadList& list, const Responder& respond);
  Result<void> Do(const sessions::Request& request, DeadRetry& retry, const Responder& respond);
  Result<void> Do(const sessions::Request& request, DeadDrop& drop, const Responder& respond);
  Result<void> Do(const sessions::Request& request, BrokerStatus& status, const Responder& respond);
  Result<void> Do(const sessions::Request& request, Shutdown& shutdown, const Responder& respond);

  Broker& broker_;
  Inside inside_;
  std::shared_ptr<Errands> errands_ = std::make_shared<Errands>();
};

}  // namespace bulkhead::control
