// The commands that end sessions and instances.

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "frontends/library/control.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;

// A session that refuses does not stop the rest.
template <Result<void> (*kAction)(Channel&, const std::string& session)>
Result<int> ForEachSession(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  int exit_code = 0;
  for (const std::string& session : arguments.List(kSession)) {
    const Result<std::string> bound = client::Bind(*channel, session);
    if (const Result<void> done = bound ? kAction(*channel, session) : bound.error(); !done) {
      NoteError(done.error());
      exit_code = ExitCodeFor(done.error().code);
    }
  }
  return exit_code;
}

Result<void> Down(Channel& channel, const std::string& /*session*/) {
  BH_ASSIGN(const auto answer, channel.Call(control::Down{}));
  for (const std::string& warning : answer.warnings.value_or(std::vector<std::string>())) {
    Note("warning: " + warning);
  }
  return {};
}

Result<void> Remove(Channel& channel, const std::string& session) {
  BH_ASSIGN(const auto answer, channel.Call(control::Remove{}));
  if (!answer.unsaved.empty()) Note(DescribeRemoval(session, Join(answer.unsaved, "; ")));
  return {};
}

Result<int> Prune(const Arguments& arguments) {
  const bool is_dry = arguments.Has("--dry-run");
  BH_ASSIGN(const std::optional<Duration> age, arguments.FindDuration("--older-than"));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto answer, channel->Call(control::Prune{arguments.Has("--all"), is_dry, age}));
  if (arguments.Has("--json")) {
    BH_TRY(PrintLine(ToJson(answer.removed)));
  } else {
    for (const std::string& name : answer.removed) BH_TRY(PrintLine(name));
  }
  for (const auto& [name, work] : answer.unsaved) {
    Note(is_dry ? Format("{} would go with its unsaved work ({})", name, work)
                : DescribeRemoval(name, work));
  }
  for (const auto& [name, why] : answer.passed_over) Note(Format("kept {}: {}", name, why));
  if (!answer.passed_over.empty()) Note("`bulkhead prune --all` deletes those too");
  for (const auto& [name, why] : answer.failed) Note(Format("cannot remove {}: {}", name, why));
  return answer.failed.empty() ? 0 : 1;
}

Result<int> StopInstance(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  return ZeroOrError(channel->Call(wire::Stop{arguments.Text("INSTANCE")}));
}

}  // namespace

Command DownCommand() {
  return {.name = "down",
          .summary = "Stop a session and keep its data",
          .details = "Returns once nothing of it runs. `bulkhead up --name SESSION` resumes it.",
          .example = "bulkhead down review",
          .parameters = {SessionParameter().Repeated()},
          .run = ForEachSession<Down>};
}

Command RemoveCommand() {
  return {.name = "rm",
          .summary = "Stop a session and delete its data",
          .details = "It says what unsaved work went with the session.",
          .example = "bulkhead rm review",
          .parameters = {SessionParameter().Repeated()},
          .run = ForEachSession<Remove>};
}

Command PruneCommand() {
  return {
      .name = "prune",
      .summary = "Delete the sessions that have finished, and print their names",
      .details =
          "It passes over a session that has unsaved work, or was stopped by `down`, `shutdown` or "
          "a reboot. Unsaved work is commits or changes in a `workspace`, unsettled mail, dead "
          "letters, snapshots and kept volumes.",
      .example = "bulkhead prune\nbulkhead prune --all --older-than 7d --dry-run",
      .parameters = {Parameter::Flag("--all", "Delete every stopped session, whatever it holds"),
                     Parameter::Flag("--dry-run", "Print what would go, and delete nothing"),
                     Parameter::Option("--older-than", "DURATION",
                                       "Only those in which nothing has happened for so long"),
                     Parameter::Flag("--json", "Print the names as a JSON list")},
      .run = Prune};
}

Command StopInstanceCommand() {
  return {.name = "stop",
          .summary = "End a named instance",
          .details =
              "Its volume goes too, unless its `workspace` has unsaved work; `bulkhead volumes` "
              "then lists it.",
          .example = "bulkhead stop review coder.auth",
          .parameters = {SessionParameter(),
                         Parameter::Positional("INSTANCE", "Its name, such as coder.auth")},
          .run = StopInstance};
}

}  // namespace bulkhead::cli
