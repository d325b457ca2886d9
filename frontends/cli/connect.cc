#include "frontends/cli/connect.h"

#include "frontends/library/control.h"

namespace bulkhead::cli {

Parameter SessionParameter() { return Parameter::Positional(kSession, "The session's name or id"); }

Result<std::unique_ptr<agentlink::Channel>> ConnectAsOperator(const Arguments& arguments) {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  BH_ASSIGN(auto channel, client::Connect(launcher));
  if (arguments.Has(kSession)) BH_TRY(client::Bind(*channel, arguments.Text(kSession)));
  return channel;
}

}  // namespace bulkhead::cli
