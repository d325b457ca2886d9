// The commands that end sessions and instances.

#include "agentlink/cli/json.h"
#include "agentlink/cli/output.h"
#include "broker/cli/commands.h"
#include "broker/cli/connect.h"
#include "broker/cli/sessions.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;

// A session that refuses does not stop the rest.
Result<int> ForEachSession(const Arguments& arguments, Result<void> (*action)(Channel&)) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  int exit_code = 0;
  for (const std::string& session : arguments.List(kSession)) {
    channel->SetSession(session);
    if (const Result<void> done = action(*channel); !done) {
      NoteError(done.error());
      exit_code = ExitCodeFor(done.error().code);
    }
  }
  return exit_code;
}

Result<int> Down(const Arguments& arguments) {
  return ForEachSession(arguments, [](Channel& channel) -> Result<void> {
    BH_ASSIGN(const auto answer, channel.Call(control::Down{}));
    for (const std::string& warning : answer.warnings.value_or(std::vector<std::string>())) {
      Note("warning: " + warning);
    }
    return {};
  });
}

Result<int> Remove(const Arguments& arguments) {
  return ForEachSession(arguments, [](Channel& channel) -> Result<void> {
    BH_TRY(LookUpSession(channel));
    return RemoveKnownSession(channel);
  });
}

Result<int> Prune(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto answer, channel->Call(control::Prune{}));
  if (arguments.Has("--json")) {
    BH_TRY(PrintLine(ToJson(answer.removed)));
  } else {
    for (const std::string& name : answer.removed) BH_TRY(PrintLine(name));
  }
  return 0;
}

Result<int> StopInstance(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_TRY(channel->Call(wire::Stop{arguments.Text("INSTANCE")}));
  return 0;
}

}  // namespace

Command DownCommand() {
  return {.name = "down",
          .summary = "Stop a session and keep its data",
          .details = "Returns once nothing of it runs. `bulkhead up --name SESSION` resumes it.",
          .example = "bulkhead down review",
          .parameters = {SessionParameter().Repeated()},
          .run = Down};
}

Command RemoveCommand() {
  return {.name = "rm",
          .summary = "Stop a session and delete its data",
          .example = "bulkhead rm review",
          .parameters = {SessionParameter().Repeated()},
          .run = Remove};
}

Command PruneCommand() {
  return {.name = "prune",
          .summary = "Delete every stopped session, and print their names",
          .example = "bulkhead prune",
          .parameters = {Parameter::Flag("--json", "Print the names as a JSON list")},
          .run = Prune};
}

Command StopInstanceCommand() {
  return {.name = "stop",
          .summary = "End a named instance",
          .example = "bulkhead stop review coder.auth",
          .parameters = {SessionParameter(),
                         Parameter::Positional("INSTANCE", "Its name, such as coder.auth")},
          .run = StopInstance};
}

}  // namespace bulkhead::cli
