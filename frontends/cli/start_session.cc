#include "frontends/cli/start_session.h"

#include <unistd.h>

#include "agentlink/cli/content.h"
#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/topology_file.h"
#include "frontends/library/inputs.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;

Result<void> CheckAttachments(const Arguments& arguments) {
  if (!arguments.Has("--attach") && (arguments.Has("--exclude") || arguments.Has("--gitignore"))) {
    return Error{Code::kInvalid, "--exclude and --gitignore trim folders given with --attach"};
  }
  for (const std::string& path : arguments.List("--attach")) {
    const bool ref = artifact::IsRef(path.substr(path.rfind('=') + 1));
    if (!ref && access(path.c_str(), R_OK) != 0) {
      return Error{Code::kInvalid, FailErrno("cannot attach {}", path).message};
    }
  }
  return {};
}

Result<void> CheckChoices(const Arguments& arguments) {
  if (const auto name = arguments.Find("--name");
      name && !topologies::IsName(control::NameIn(*name))) {
    return Fail(Code::kInvalid, "\"{}\" cannot name a session; try --name {}", Excerpt(*name),
                topologies::MakeName(*name));
  }
  BH_TRY(client::SandboxOption(arguments.Find("--sandbox")));
  if (arguments.Has("FILE")) return {};
  if (!arguments.Has("--name")) {
    return Error{Code::kInvalid, "give a topology FILE, or --name and a session to resume"};
  }
  for (const char* option : {"--attach", "--param", "--sandbox"}) {
    if (arguments.Has(option)) return Fail(Code::kInvalid, "{} needs a topology FILE", option);
  }
  return {};
}

void Announce(const control::Up::Answer& answer, Console& console) {
  for (const std::string& warning : answer.warnings) {
    console.Say("warning: " + warning, Tone::kWarning);
  }
  for (const std::string& change : answer.changes) console.Say(change);
}

// Undoes a `hold`: a new session goes, and one that was there before runs without the message.
// It has a channel of its own, since the other may be in use.
void GiveUp(const control::Up::Answer& held, Console& console) {
  const auto undo = [&]() -> Result<void> {
    BH_ASSIGN(const auto channel, ConnectAsOperator({}));
    channel->SetSession(held.session.id);
    if (held.created) {
      BH_TRY(channel->Call(control::Remove{}));
    } else {
      BH_TRY(channel->Call(control::StartHeld{}));
      console.Say(Format("{} runs, but was not sent the message", held.session.name));
    }
    return {};
  };
  console.Progress("");
  if (const Result<void> undone = undo(); !undone) {
    console.Say(Format("{} is left half started: {}", held.session.name, undone.error().message),
                Tone::kBad);
  }
}

Result<StartedSession> StartHeld(Channel& channel, Console& console) {
  console.Progress("starting the agents");
  BH_ASSIGN(auto started, channel.Call(control::StartHeld{}));
  Announce(started, console);
  return StartedSession{std::move(started.session)};
}

Result<StartedSession> AskAndStart(Channel& channel, const wire::Ask& ask, Console& console) {
  BH_ASSIGN(const auto asked, channel.Call(ask));
  BH_ASSIGN(StartedSession started_session, StartHeld(channel, console));
  started_session.request = asked.message;
  return started_session;
}

}  // namespace

std::vector<Parameter> StartParameters(Parameter file) {
  return WithAttach(
      {file, Parameter::Positional("MESSAGE", "What the lead is asked; - reads stdin").Optional(),
       Parameter::Option("--name", "NAME", "The session's name; by default the topology's"),
       ParamParameter(), SecretsParameter(), SandboxParameter()});
}

Result<StartOptions> StartOptions::Prepare(const Arguments& arguments) {
  BH_TRY(CheckChoices(arguments));
  BH_TRY(CheckAttachments(arguments));
  StartOptions options{.up = {.name = arguments.Find("--name")}};
  if (!arguments.Has("FILE")) {
    BH_ASSIGN(options.up.secrets, GatherSecrets(arguments, nullptr));
    return options;
  }

  BH_ASSIGN(const TopologyFile file, TopologyFile::Load(arguments));
  options.up.topology = file.ForBroker();
  BH_ASSIGN(options.up.secrets, GatherSecrets(arguments, &file));
  for (const std::string& path : arguments.List("--secrets")) {
    std::error_code error;  // A pipe has no path.
    const fs::path real = fs::canonical(path, error);
    if (error) continue;
    if (!options.up.secret_files) options.up.secret_files.emplace();
    options.up.secret_files->push_back({real});
  }
  // A named session may have the rest already, which only the broker knows.
  if (!options.up.name) BH_TRY(secrets::Merge(file.topology, {}, options.up.secrets));
  if (!arguments.Has("MESSAGE") && !arguments.Has("--attach")) return options;
  if (!file.topology.lead) {
    return Fail(Code::kInvalid,
                "{} has no lead to take a message or attachments; add `lead: AGENT`",
                arguments.Text("FILE"));
  }
  BH_ASSIGN(wire::Body body, ReadBody(arguments, "MESSAGE"));
  options.ask = {.to = *file.topology.lead, .body = std::move(body), .detach = true};
  options.up.hold = true;
  return options;
}

Result<StartOptions> StartOptions::PrepareForCopy(const Arguments& arguments) {
  Arguments named = arguments;
  if (!named.Has("--name")) named.Add("--name", "copy");
  return Prepare(named);
}

Result<StartedSession> StartSession(Channel& channel, StartOptions options,
                                    const Arguments& arguments, const Interruption& interruption,
                                    Console& console) {
  console.Progress("starting the session");
  BH_ASSIGN(auto answer, CallWithProgress(channel, options.up, interruption, console));
  channel.SetSession(answer.session.id);
  Announce(answer, console);
  if (!options.up.hold) return StartedSession{std::move(answer.session)};
  if (!options.ask) return StartHeld(channel, console);

  if (arguments.Has("--attach")) console.Progress("storing the attachments");
  const Result<void> stored = interruption.ExitDuring(
      [&]() -> Result<void> {
        BH_ASSIGN(options.ask->artifacts, StoreAttachments(channel, arguments));
        return {};
      },
      [&] {
        GiveUp(answer, console);
        console.Say("interrupted", Tone::kBad);
      });
  Result<StartedSession> started_session =
      stored ? AskAndStart(channel, *options.ask, console) : stored.error();
  if (!started_session) GiveUp(answer, console);
  return started_session;
}

bool AllStarted(const control::SessionInfo& session, Console& console) {
  bool all = true;
  for (const control::AgentInfo& agent : session.agents) {
    if (!client::CouldNotStart(agent)) continue;
    console.Say(agent.name + ' ' + *agent.ended, Tone::kBad);
    all = false;
  }
  return all;
}

}  // namespace bulkhead::cli
