#pragma once

// The commands that both `agentlink` and `bulkhead` have, and what they share.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"

namespace bulkhead::cli {

// Who runs the commands: an agent through `agentlink`, or the operator through `bulkhead`.
struct CommandCaller {
  std::string_view program;
  std::string_view state_command = "status";  // The one that tells where a message is.
  // The operator's commands take this first: Parameter::Positional("SESSION", ...).
  std::optional<Parameter> session;
  std::function<Result<std::unique_ptr<agentlink::Channel>>(const Arguments&)> connect;

  using Action = Result<int> (*)(const CommandCaller& caller, const Arguments& arguments);

  // Completes a command: puts `session` first, starts each line of the example, which has only the
  // arguments, with the program, the command and a session, and makes it run `action`.
  Command Define(Command command, Action action) const;
  // How this caller would type a command, for a hint: "bulkhead wait review".
  std::string Spell(std::string_view command, const Arguments& arguments) const;
};

// Returns the cause of a new message: --cause, or else the message that `serve` is working on.
Result<std::optional<wire::MessageId>> CauseOf(const CommandCaller& caller,
                                               const Arguments& arguments);

// send, ask, wait, cancel and the state command.
std::vector<Command> SendingCommands(const CommandCaller& caller);
// recv, reply, ack and nack.
std::vector<Command> ReceivingCommands(const CommandCaller& caller);
// put and get.
std::vector<Command> ArtifactCommands(const CommandCaller& caller);
// board get, set, delete, list and watch.
std::vector<Command> BoardCommands(const CommandCaller& caller);
Command LockCommand(const CommandCaller& caller);
Command StepCommand(const CommandCaller& caller);

// All of the above.
std::vector<Command> SharedCommands(const CommandCaller& caller);

// Message ids in a command's arguments. Errors name the parameter.
Result<wire::MessageId> ParseId(std::string_view name, std::string_view text);
Result<wire::MessageId> RequiredId(const Arguments& arguments, std::string_view name);
Result<std::optional<wire::MessageId>> OptionalId(const Arguments& arguments,
                                                  std::string_view name);
Result<std::vector<wire::MessageId>> ListedIds(const Arguments& arguments, std::string_view name);

}  // namespace bulkhead::cli
