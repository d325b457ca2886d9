#pragma once

#include <map>

#include "broker/control/calls.h"
#include "broker/control/responder.h"
#include "broker/host/hosted_session.h"

namespace bulkhead::control {

// The commands that one connection runs in sandboxes. Destroying it kills them.
class Execs {
 public:
  Result<Exec::Answer> Start(const std::shared_ptr<host::HostedSession>& session, const Exec& exec);
  Result<void> Write(ExecWrite write, const Responder& respond);
  Result<void> Read(const ExecRead& read, const Responder& respond);

 private:
  struct Running {
    ~Running();

    std::weak_ptr<host::HostedSession> session;
    std::optional<core::LifeId> visit;  // The sandbox that was started for it.
    std::unique_ptr<sandbox::Exec> command;
    std::optional<Responder> writer;
    bool reading = false;
  };

  Result<Running*> Find(const std::string& name);

  std::map<std::string, Running> running_;
};

}  // namespace bulkhead::control
