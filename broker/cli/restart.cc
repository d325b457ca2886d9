#include "broker/cli/commands.h"

#include "broker/cli/connect.h"
#include "broker/control/calls.h"

namespace bulkhead::cli {
namespace {

Result<int> RestartAgent(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_TRY(channel->Call(control::Restart{arguments.Text("AGENT"), arguments.Has("--fresh")}));
  return 0;
}

}  // namespace

Command RestartCommand() {
  return {
      .name = "restart",
      .summary = "Give one agent a new life",
      .details =
          "Kills the agent's sandbox and starts another, also for an agent that has exited. "
          "The other agents go on. What it held comes back at no cost of an attempt, and its "
          "files stay unless you give --fresh.",
      .example = "bulkhead restart review coder\nbulkhead restart review coder.1 --fresh",
      .parameters = {SessionParameter(), Parameter::Positional("AGENT", "An agent or one instance"),
                     Parameter::Flag("--fresh", "Delete its volume, and all its work in that")},
      .run = RestartAgent};
}

}  // namespace bulkhead::cli
