// The commands `backup` and `restore`.

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/backup_calls.h"

namespace bulkhead::cli {
namespace {

Result<int> BackUpHome(const Arguments& arguments) {
  BH_ASSIGN(const wire::Bytes file, AbsoluteFile(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_ASSIGN(const auto written,
            channel->Call(snapshots::Backup{file, arguments.Has("--with-secrets"),
                                            arguments.List("--exclude")}));
  for (const std::string& warning : written.warnings) Note("warning: " + warning);
  Note(Format("wrote {} ({}), with {}", arguments.Text("FILE"), FormatSize(written.size),
              written.sessions.empty() ? "no session" : Join(written.sessions)));
  return 0;
}

Result<int> RestoreHome(const Arguments& arguments) {
  BH_ASSIGN(const wire::Bytes file, AbsoluteFile(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_ASSIGN(const auto restored, channel->Call(snapshots::RestoreBackup{
                                     file, arguments.List("WHICH"), arguments.Find("--name")}));
  for (const std::string& name : restored.sessions) BH_TRY(PrintLine(name));
  for (const std::string& warning : restored.warnings) Note("warning: " + warning);
  Note(restored.sessions.empty() ? "the backup has no session"
                                 : "each is stopped, and `bulkhead up --name SESSION` starts it");
  return 0;
}

}  // namespace

std::vector<Command> BackupCommands() {
  using P = Parameter;
  return {
      {.name = "backup",
       .summary = "Write every session to one file, while they run",
       .details = "Each session is frozen while its files are copied, as for a snapshot. The "
                  "file has their mail, boards, artifacts, volumes, templates and snapshots, "
                  "and the web's token. It is not encrypted, and appears only once it is whole.",
       .example = "bulkhead backup monday.backup",
       .parameters = {P::Positional("FILE", "It must not exist"),
                      P::Flag("--with-secrets", "Add the sessions' secrets"),
                      P::Option("--exclude", "SESSION", "Leave it out").Repeated()},
       .run = BackUpHome},
      {.name = "restore",
       .summary = "Make stopped sessions of a backup, and print their names",
       .details = "It replaces nothing: if a session's name is taken, none is restored. Restore "
                  "only your own backups, since other sessions will use their templates.",
       .example = "bulkhead restore monday.backup\n"
                  "bulkhead restore monday.backup review --name review-monday",
       .parameters = {P::Positional("FILE", "From `bulkhead backup`"),
                      P::Positional("WHICH", "Sessions; by default all").Optional().Repeated(),
                      P::Option("--name", "NAME", "A new name for the one session")},
       .run = RestoreHome}};
}

}  // namespace bulkhead::cli
