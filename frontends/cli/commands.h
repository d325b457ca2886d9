#pragma once

// The commands of `bulkhead`, but for those that it shares with `agentlink`.

#include <vector>

#include "base/cli/command.h"

namespace bulkhead::cli {

Command RunCommand();
Command UpCommand();
Command DownCommand();
Command RemoveCommand();
Command PruneCommand();
Command VolumesCommand();
Command CheckCommand();
Command SchemaCommand();
Command PsCommand();
Command LogsCommand();
Command TraceCommand();
Command ExecCommand();
Command ShellCommand();
Command CopyCommand();
Command ForwardCommand();
Command RestartCommand();
Command PauseCommand();
Command ResumeCommand();
std::vector<Command> SnapshotCommands();
std::vector<Command> BackupCommands();
Command DiffCommand();
Command ReplayCommand();
Command InviteCommand();
Command JoinCommand();
Command ApproveCommand();
Command BudgetCommand();
Command StopInstanceCommand();
std::vector<Command> TemplateCommands();
Command InitCommand();
Command DoctorCommand();
Command McpCommand();
Command WebCommand();
std::vector<Command> DeadLetterCommands();

Command ServeBrokerCommand();
// With no arguments, `status` shows the broker's state. With them, it runs `message_status`.
Command StatusCommand(Command message_status);
Command ShutdownCommand();

}  // namespace bulkhead::cli
