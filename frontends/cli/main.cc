#include "agentlink/cli/shared.h"
#include "broker/keeper/keeper.h"
#include "broker/sandboxes/external/relay.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/external_calls.h"

namespace bulkhead::cli {
namespace {

std::vector<Command> AllCommands() {
  std::vector<Command> commands = {
      InitCommand(),   CheckCommand(),  RunCommand(),     UpCommand(),    DownCommand(),
      RemoveCommand(), PruneCommand(),  RestartCommand(), PauseCommand(), ResumeCommand(),
      PsCommand(),     LogsCommand(),   TraceCommand(),   ExecCommand(),  ShellCommand(),
      CopyCommand(),   ForwardCommand()};
  const CommandCaller caller{
      .program = "bulkhead", .session = SessionParameter(), .connect = ConnectAsOperator};
  Command message_status;
  for (Command& command : SharedCommands(caller)) {
    (command.name == caller.state_command ? message_status : commands.emplace_back()) =
        std::move(command);
  }
  commands.push_back(StopInstanceCommand());
  commands.push_back(VolumesCommand());
  commands.push_back(ApproveCommand());
  commands.push_back(BudgetCommand());
  for (Command& command : SnapshotCommands()) commands.push_back(std::move(command));
  commands.push_back(DiffCommand());
  commands.push_back(ReplayCommand());
  for (Command& command : BackupCommands()) commands.push_back(std::move(command));
  commands.push_back(InviteCommand());
  commands.push_back(JoinCommand());
  for (Command& command : DeadLetterCommands()) commands.push_back(std::move(command));
  for (Command& command : TemplateCommands()) commands.push_back(std::move(command));
  commands.push_back(McpCommand());
  commands.push_back(WebCommand());
  commands.push_back(SchemaCommand());
  commands.push_back(DoctorCommand());
  commands.push_back(ServeBrokerCommand());
  commands.push_back(StatusCommand(std::move(message_status)));
  commands.push_back(ShutdownCommand());
  return commands;
}

}  // namespace
}  // namespace bulkhead::cli

int main(int argc, char** argv) {
  using namespace bulkhead;
  if (argc > 0 && argv[0] == kKeeperName) return client::KeeperMain();
  if (argc > 0 && argv[0] == std::string_view(external::kRelayProgram)) {
    return external::RelayMain(std::span(argv, argc).subspan(1));
  }
  return cli::Run({.name = "bulkhead",
                   .summary = "Runs teams of sandboxed agents that talk only along declared links.",
                   .commands = cli::AllCommands(),
                   .footer = "State lives in $BULKHEAD_HOME, by default ~/.local/state/bulkhead.\n"
                             "Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 denied, "
                             "4 timed out.",
                   .suggest = cli::SuggestNames},
                  argc, argv);
}
