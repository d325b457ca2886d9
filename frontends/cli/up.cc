#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/process.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/start_session.h"
#include "protocol/wire/json.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

// The warnings of a session that was held were given before its agents started.
void WarnOfFallbacks(const control::SessionInfo& session, Console& console) {
  for (const control::AgentInfo& agent : session.agents) {
    if (!agent.fallback) continue;
    console.Say(Format("warning: {} falls back to {}, since {}", agent.name, agent.sandbox,
                       *agent.fallback),
                Tone::kWarning);
  }
}

// Someone who has typed `down review` is likely to try `up review`.
Result<void> CheckIsNoSessionName(const Arguments& arguments) {
  const std::string file = arguments.Find("FILE").value_or("");
  if (!topologies::IsName(file) || access(file.c_str(), F_OK) == 0) return {};
  return Fail(Code::kInvalid,
              "there is no file {0}; a session of that name is resumed by `bulkhead up --name {0}`",
              file);
}

Result<std::optional<control::Owner>> OwnerOption(const Arguments& arguments) {
  BH_ASSIGN(const std::optional<uint64_t> pid, arguments.FindNumber("--tied-to"));
  if (!pid) return std::nullopt;
  const auto process = *pid <= INT32_MAX ? IdentifyProcess(static_cast<pid_t>(*pid)) : std::nullopt;
  if (!process) return Fail(Code::kInvalid, "--tied-to: there is no process {}", *pid);
  return control::Owner{process->pid, process->birth};
}

Result<int> Up(const Arguments& arguments) {
  BH_TRY(CheckIsNoSessionName(arguments));
  BH_ASSIGN(StartOptions options, StartOptions::Prepare(arguments));
  BH_ASSIGN(options.up.owner, OwnerOption(arguments));
  if (options.ask) options.ask->mail = true;
  const bool is_held = options.up.hold.has_value();
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  Console console;
  BH_ASSIGN(const StartedSession started_session,
            StartSession(*channel, std::move(options), arguments, interruption, console));
  console.Progress("");
  if (is_held) WarnOfFallbacks(started_session.session, console);
  const std::string& name = started_session.session.name;
  BH_TRY(PrintLine(arguments.Has("--json") ? ToJson(started_session.session) : name));
  if (!AllStarted(started_session.session, console)) {
    console.Say(
        Format("session {0} is {1}\n"
               "once that is mended:  bulkhead up FILE --name {0}\n"
               "or remove it:         bulkhead rm {0}",
               name, NameOf(started_session.session.state)));
    return 1;
  }
  if (started_session.request) {
    console.Say(Format("the lead's answer to {} will come as mail: bulkhead recv {}",
                       started_session.request->ToString(), name),
                Tone::kFaint);
  }
  return 0;
}

}  // namespace

Command UpCommand() {
  std::vector<Parameter> parameters =
      StartParameters(Parameter::Positional("FILE", "The topology").Optional());
  parameters.push_back(Parameter::Option(
      "--tied-to", "PID", "Remove the new session, and all its work, when that process ends"));
  parameters.push_back(
      Parameter::Flag("--json", "Print the session as `ps --json` does, with its id"));
  return {.name = "up",
          .summary = "Start or resume a session in the background, and print its name",
          .details =
              "The lead's answer to MESSAGE goes to the operator's mailbox. With --name and no "
              "FILE, a stopped session is resumed. With FILE and the name of a session that "
              "exists, the difference is applied to it. A session keeps the secrets that are not "
              "given again.",
          .example =
              "bulkhead up team.yaml\n"
              "bulkhead up team.yaml 'fix the parser' --attach src --name review\n"
              "bulkhead up --name review",
          .parameters = std::move(parameters),
          .run = Up};
}

}  // namespace bulkhead::cli
