#include "broker/cli/connect.h"

#include "broker/client/control.h"

namespace bulkhead::cli {

Parameter SessionParameter() { return Parameter::Positional(kSession, "The session's name"); }

Result<std::unique_ptr<agentlink::Channel>> ConnectAsOperator(const Arguments& arguments) {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  return client::Connect(launcher, arguments.Find(kSession));
}

}  // namespace bulkhead::cli
