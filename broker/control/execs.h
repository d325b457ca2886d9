#pragma once

#include <map>

#include "broker/control/responder.h"
#include "broker/sessions/hosted_session.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::control {

// The commands that one connection runs in sandboxes. Destroying it kills them.
class Execs {
 public:
  // An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(const std::shared_ptr<sessions::HostedSession>& session, const Exec& exec,
                  const Responder& respond);
  Result<void> Do(ExecWrite write, const Responder& respond);
  Result<void> Do(const ExecRead& read, const Responder& respond);
  Result<void> Do(const ExecResize& resize, const Responder& respond);

 private:
  struct Running {
    sessions::Lives::Stay stay;
    std::unique_ptr<sandbox::SandboxCommand> command;
    std::optional<Responder> writer;
    bool reading = false;
  };

  Result<Running*> Find(const std::string& name);

  // Shared, since a sandbox may be ready only after this is gone.
  std::shared_ptr<std::map<std::string, Running>> running_ =
      std::make_shared<std::map<std::string, Running>>();
};

}  // namespace bulkhead::control
