#include "agentlink/cli/shared.h"

#include <algorithm>
#include <cstdlib>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {

Command CommandCaller::Define(Command command, Action action) const {
  if (session) command.parameters.insert(command.parameters.begin(), *session);
  const std::string start = Format("{} {}{}", program, command.name, session ? " review" : "");
  std::vector<std::string> lines = Split(command.example, '\n');
  for (std::string& line : lines) line.insert(0, line.empty() ? start : start + ' ');
  command.example = Join(lines, "\n");
  command.run = [caller = *this, action](const Arguments& arguments) {
    return action(caller, arguments);
  };
  return command;
}

std::string CommandCaller::Spell(std::string_view command, const Arguments& arguments) const {
  return Format("{} {}{}", program, command, session ? " " + arguments.Text(session->name) : "");
}

Result<std::optional<wire::MessageId>> CauseOf(const CommandCaller& caller,
                                               const Arguments& arguments) {
  if (arguments.Has("--cause") || caller.session) return OptionalId(arguments, "--cause");
  const char* const served = std::getenv("AGENTLINK_MESSAGE");
  return wire::MessageId::Parse(served != nullptr ? served : "");
}

std::vector<Command> SharedCommands(const CommandCaller& caller) {
  std::vector<Command> commands;
  for (const auto group : {SendingCommands, ReceivingCommands, ArtifactCommands, BoardCommands}) {
    std::ranges::move(group(caller), std::back_inserter(commands));
  }
  commands.push_back(LockCommand(caller));
  commands.push_back(StepCommand(caller));
  return commands;
}

Result<wire::MessageId> ParseId(std::string_view name, std::string_view text) {
  if (const auto id = wire::MessageId::Parse(text)) return *id;
  return Fail(Code::kInvalid, "{}: \"{}\" is not a message id, such as m1-7", name, Excerpt(text));
}

Result<wire::MessageId> RequiredId(const Arguments& arguments, std::string_view name) {
  return ParseId(name, arguments.Text(name));
}

Result<std::optional<wire::MessageId>> OptionalId(const Arguments& arguments,
                                                  std::string_view name) {
  if (!arguments.Has(name)) return std::nullopt;
  BH_ASSIGN(const wire::MessageId id, RequiredId(arguments, name));
  return id;
}

Result<std::vector<wire::MessageId>> ListedIds(const Arguments& arguments, std::string_view name) {
  std::vector<wire::MessageId> ids;
  for (const std::string& text : arguments.List(name)) {
    BH_ASSIGN(ids.emplace_back(), ParseId(name, text));
  }
  return ids;
}

}  // namespace bulkhead::cli
