#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/hunks.h"
#include "frontends/cli/replayer.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/start_session.h"
#include "frontends/cli/topology_file.h"
#include "protocol/control/calls.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::cli {
namespace {

std::string DescribeDivergence(const std::string& instance, uint64_t step,
                               const Divergence& found) {
  std::string text = Format("{} differs at step {}", instance, step);
  if (const std::optional<wire::Message>& mail = found.last_mail) {
    text += Format("\n  last mail: {} from {}: {}", mail->id.ToString(), mail->from,
                   DescribeContent(mail->body, mail->artifacts));
  }
  text += Format("\n  original:  {}\n  replay:    {}\n",
                 found.expected ? found.expected->Describe() : "did nothing more",
                 found.actual ? found.actual->Describe() : Printable(found.instead));
  if (!found.expected || !found.actual) return text;
  const auto lines_of = [](const wire::Body& body) {
    const std::string lines = BodyText(body);
    return lines.ends_with('\n') ? lines : lines + '\n';
  };
  const std::string was = lines_of(found.expected->body);
  const std::string is = lines_of(found.actual->body);
  // The lines above have only the start of a body.
  constexpr size_t kSeenWhole = 60;
  if (std::max(was.size(), is.size()) <= kSeenWhole || !IsUtf8(was) || !IsUtf8(is)) return text;
  const Result<std::string> hunks = Hunks(was, is);
  return hunks ? text + PrintableLines(*hunks) : text;
}

Result<int> Replay(const Arguments& arguments) {
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  BH_ASSIGN(StartOptions options, StartOptions::PrepareForCopy(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const ReplayScript script, ReplayScript::Read(*channel, arguments.Text("AGENT")));
  BH_ASSIGN(const auto rehearsal,
            channel->Call(snapshots::Rehearse{script.instance, arguments.Find("--run"),
                                              arguments.Has("--offline")}));
  channel->SetSession(rehearsal.session_id);
  channel->Start(control::Tie{.hold = true});  // So that it goes with this process.
  Console console;
  if (!rehearsal.live_services.empty()) {
    console.Say(Format("warning: {} will really reach {}, for want of `record: true`; --offline "
                       "prevents that",
                       script.instance, Join(rehearsal.live_services)),
                Tone::kWarning);
  }
  options.up.name = rehearsal.session_id;
  Replayer replayer(*channel, console, script, timeout);
  const auto started = channel->Call(options.up);
  const Result<std::optional<Divergence>> found = started ? replayer.Run() : started.error();
  (void)RemoveKnownSession(*channel);
  BH_TRY(found);
  if (*found) {
    BH_TRY(Print(DescribeDivergence(script.instance, replayer.actions_matched() + 1, **found)));
    return 1;
  }
  BH_TRY(PrintLine(Format("{} did the same: {}, on {}", script.instance,
                          Count(replayer.actions_matched(), "step"),
                          Count(replayer.mail_given(), "message"))));
  return 0;
}

}  // namespace

Command ReplayCommand() {
  return {
      .name = "replay",
      .summary = "Run one agent again on the mail that it got, and show where it differs",
      .details =
          "It runs alone, in a new sandbox, and is given the mail, replies and board writes of the "
          "journal, and the recorded answers of services with `record: true`. Nothing that it "
          "sends reaches anyone. The exit code is 1 at the first difference, and 0 if there is "
          "none.",
      .example =
          "bulkhead replay review coder\n"
          "bulkhead replay review coder team.yaml --offline\n"
          "bulkhead replay review coder --run 'agentlink serve -- sh -x work.sh'",
      .parameters =
          {SessionParameter(), Parameter::Positional("AGENT", "An agent or instance"),
           Parameter::Positional("FILE", "A topology with the agent's new code").Optional(),
           Parameter::Option("--run", "CMD", "A shell command, in place of the agent's"),
           Parameter::Flag("--offline", "Refuse it every service that is not recorded"),
           Parameter::Option("--timeout", "DURATION", "How long to wait for each step"),
           ParamParameter(), SecretsParameter(), SandboxParameter()},
      .run = Replay};
}

}  // namespace bulkhead::cli
