#include "frontends/cli/commands.h"

#include "frontends/cli/session_calls.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

template <class Call>
Result<int> CallForAgent(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  return ZeroOrError(channel->Call(Call{arguments.Find("AGENT")}));
}

Parameter AgentParameter() {
  return Parameter::Positional("AGENT", "An agent or one instance; by default, all").Optional();
}

}  // namespace

Command PauseCommand() {
  return {.name = "pause",
          .summary = "Freeze a session's agents, or one of them",
          .details =
              "A paused agent keeps its processes and memory, uses no CPU and gets no mail "
              "until `bulkhead resume`. Its timeouts go on counting.",
          .example = "bulkhead pause review\nbulkhead pause review coder.1",
          .parameters = {SessionParameter(), AgentParameter()},
          .run = CallForAgent<control::Pause>};
}

Command ResumeCommand() {
  return {.name = "resume",
          .summary = "Let paused agents go on",
          .details = "A session that is down is resumed by `bulkhead up --name SESSION` instead.",
          .example = "bulkhead resume review\nbulkhead resume review coder.1",
          .parameters = {SessionParameter(), AgentParameter()},
          .run = CallForAgent<control::Resume>};
}

}  // namespace bulkhead::cli
