#pragma once

#include <map>
#include <memory>
#include <string>

#include "broker/control/responder.h"
#include "broker/sessions/hosted_session.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::control {

// The connections that one control connection has to servers in sandboxes. Destroying it closes
// them.
class Dials {
 public:
  explicit Dials(Loop& loop);
  ~Dials();

  // An error is the answer; otherwise `respond` has been called, or will be.
  static Result<void> Do(const std::shared_ptr<sessions::HostedSession>& session,
                         const DialCheck& check, const Responder& respond);
  Result<void> Do(const std::shared_ptr<sessions::HostedSession>& session, const Dial& dial,
                  const Responder& respond);
  Result<void> Do(DialWrite write, const Responder& respond);
  Result<void> Do(const DialRead& read, const Responder& respond);
  Result<void> Do(const DialClose& close, const Responder& respond);

 private:
  class Connection;

  Result<Connection*> Find(const std::string& name);

  Loop& loop_;
  // Shared, since a dial may be answered after this is gone.
  std::shared_ptr<std::map<std::string, std::unique_ptr<Connection>>> open_;
};

}  // namespace bulkhead::control
