#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/start_session.h"
#include "frontends/cli/topology_file.h"
#include "protocol/control/snapshot_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

Result<int> TakeSnapshot(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto taken, channel->Call(snapshots::SnapshotTake{arguments.Find("NAME")}));
  return ZeroOrError(PrintLine(taken.name));
}

Result<int> ListOrRemoveSnapshots(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  for (const std::string& name : arguments.List("--rm")) {
    BH_TRY(channel->Call(snapshots::SnapshotRemove{name}));
  }
  if (arguments.Has("--rm")) return 0;
  BH_ASSIGN(const auto listed, channel->Call(snapshots::SnapshotList{}));
  if (arguments.Has("--json")) return ZeroOrError(PrintLine(ToJson(listed.snapshots)));
  TextTable table({"NAME", "AGE", "ADDED"});
  for (const snapshots::SnapshotListing& one : listed.snapshots) {
    table.Add({{one.name}, {AgeWord(one.taken_at)}, {SizeWord(one.size)}});
  }
  return ZeroOrError(Print(table.Render(Style::For(STDOUT_FILENO))));
}

Result<int> ForkSession(const Arguments& arguments) {
  if (arguments.Has("--stopped") && (arguments.Has("FILE") || arguments.Has("--secrets"))) {
    return Error{Code::kInvalid, "with --stopped, give FILE and --secrets to `bulkhead up` later"};
  }
  BH_ASSIGN(StartOptions options, StartOptions::PrepareForCopy(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto fork,
            channel->Call(snapshots::Fork{arguments.Find("--from"), arguments.Find("--name")}));
  channel->SetSession(fork.session_id);
  if (arguments.Has("--stopped")) return ZeroOrError(PrintLine(fork.name));
  options.up.name = fork.session_id;
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  Console console;
  const Result<StartedSession> started_session =
      StartSession(*channel, std::move(options), arguments, interruption, console);
  console.Progress("");
  if (!started_session) {
    (void)channel->Call(control::Remove{});
    return started_session.error();
  }
  console.Say("its agents start anew on their files, and the messages that they held come back",
              Tone::kFaint);
  for (const control::AgentInfo& agent : started_session->session.agents) {
    if (agent.sandbox != "external" || arguments.Has("FILE")) continue;
    console.Say(Format("warning: {} has the same `listen` as in {}, and only one can have it",
                       agent.name, arguments.Text(kSession)),
                Tone::kWarning);
  }
  BH_TRY(PrintLine(fork.name));
  return AllStarted(started_session->session, console) ? 0 : 1;
}

Result<int> ExportSession(const Arguments& arguments) {
  BH_ASSIGN(const wire::Bytes file, AbsoluteFile(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto written,
            channel->Call(snapshots::SessionExport{file, arguments.Find("--from")}));
  for (const std::string& place : written.masked) Note("a secret is overwritten in " + place);
  Note(Format("wrote {} ({})", arguments.Text("FILE"), FormatSize(written.size)));
  return 0;
}

Result<int> ImportSession(const Arguments& arguments) {
  BH_ASSIGN(const wire::Bytes file, AbsoluteFile(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto created,
            channel->Call(snapshots::SessionImport{file, arguments.Find("--name")}));
  BH_TRY(PrintLine(created.name));
  Note(
      Format("{0} is stopped, and has no secrets; `bulkhead up --name {0}` starts it, and "
             "`bulkhead replay {0} AGENT` runs one agent again",
             created.name));
  return 0;
}

Parameter FromSnapshotParameter() {
  return Parameter::Option("--from", "SNAPSHOT",
                           "A snapshot; by default, the session as it is now");
}

Parameter NewNameParameter() {
  return Parameter::Option("--name", "NAME", "The new session's name");
}

}  // namespace

std::vector<Command> SnapshotCommands() {
  return {
      {.name = "snapshot",
       .summary = "Take one cut of a whole session, and print its name",
       .details =
           "The agents are frozen while their changed files are copied. The cut is exact for "
           "mailboxes, boards and grants, and has volumes as after a crash at that instant. "
           "It has no memory of any process. It is removed with its session.",
       .example = "bulkhead snapshot review\nbulkhead snapshot review before-merge",
       .parameters = {SessionParameter(),
                      Parameter::Positional("NAME", "By default s1, s2, ...").Optional()},
       .run = TakeSnapshot},
      {.name = "snapshots",
       .summary = "List or remove a session's snapshots",
       .details = "ADDED is what one added to the disk when it was taken.",
       .example = "bulkhead snapshots review\nbulkhead snapshots review --rm s1",
       .parameters = {SessionParameter(), Parameter::Option("--rm", "NAME", "Remove it").Repeated(),
                      Parameter::Flag("--json", "Print JSON")},
       .run = ListOrRemoveSnapshots},
      {.name = "fork",
       .summary = "Start an independent copy of a session, and print its name",
       .details = "Its processes start anew on their files, and held messages come back at no cost "
                  "of an attempt. With FILE, the difference is applied as by `bulkhead up`.",
       .example = "bulkhead fork review\n"
                  "bulkhead fork review --from before-merge --name retry\n"
                  "bulkhead fork review team.yaml --param plan=b",
       .parameters = {SessionParameter(),
                      Parameter::Positional("FILE", "A changed topology").Optional(),
                      FromSnapshotParameter(), NewNameParameter(),
                      Parameter::Flag("--stopped", "Do not start it"), ParamParameter(),
                      SecretsParameter(), SandboxParameter()},
       .run = ForkSession},
      {.name = "export",
       .summary = "Write a session to one file, without its secrets",
       .details = "The file has its journal, mail, boards, artifacts, volumes, recordings and "
                  "templates. Wherever one of its secrets stood, the file has asterisks.",
       .example = "bulkhead export review failure.bulkhead",
       .parameters = {SessionParameter(), Parameter::Positional("FILE", "It must not exist"),
                      FromSnapshotParameter()},
       .run = ExportSession},
      {.name = "import",
       .summary = "Make a stopped session of an exported file, and print its name",
       .details = "Nothing in it runs until `up` or `replay`. Trust the file as you would its "
                  "topology, which may mount your files or ask for no sandbox.",
       .example = "bulkhead import failure.bulkhead --name failure",
       .parameters = {Parameter::Positional("FILE", "From `bulkhead export`"), NewNameParameter()},
       .run = ImportSession}};
}

}  // namespace bulkhead::cli
