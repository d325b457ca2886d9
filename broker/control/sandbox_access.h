#pragma once

#include "broker/control/dials.h"
#include "broker/control/execs.h"

namespace bulkhead::control {

// What one control connection has open in sandboxes. Destroying it ends all that.
class SandboxAccess {
 public:
  using Session = std::shared_ptr<sessions::HostedSession>;

  explicit SandboxAccess(Loop& loop) : dials_(loop) {}

  // The others carry on what is open, and so work without the store too.
  static bool NeedsSession(const InsideCommand& command);

  // `session` is loaded. An error is the answer; otherwise `respond` has been called, or will be.
  Result<void> Do(InsideCommand command, const Result<Session>& session, const Responder& respond);

 private:
  Execs execs_;
  Dials dials_;
};

}  // namespace bulkhead::control
