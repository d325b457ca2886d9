// The command `agentlink mcp`.

#include <cstdlib>

#include "agentlink/cli/content.h"
#include "agentlink/mcp/server.h"
#include "agentlink/mcp/tool_context.h"
#include "base/format.h"

namespace bulkhead::mcp {
namespace {

std::optional<std::string> Variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<ServedMessage> PresentTurn() {
  const auto message = wire::MessageId::Parse(Variable("AGENTLINK_MESSAGE").value_or(""));
  if (!message) return std::nullopt;
  return ServedMessage{*message, Variable("AGENTLINK_DEFER")};
}

std::string AgentInstructions(const std::string& name, bool has_turn) {
  return Format(
      "You are {}, one agent of a team. Each has its own sandbox and files, so whatever another "
      "agent should see must be in a message or attached to it. A result is one JSON object. A "
      "long body comes as a preview and a file, and attachments are saved for you. `mail_waiting` "
      "counts your unread mail; {}.",
      name,
      has_turn ? "each message starts a turn of its own after this one" : "`receive` gets it");
}

Result<int> ServeAgent(const cli::CommandCaller& caller, const cli::Arguments& arguments) {
  if (!Variable("AGENTLINK_ENDPOINT")) {
    return Error{Code::kUnavailable,
                 "AGENTLINK_ENDPOINT is not set; in a sandbox, have the MCP client pass on the "
                 "AGENTLINK_ variables, and on the host use `bulkhead mcp`"};
  }
  const Connect connect = [&] { return caller.connect(arguments); };
  BH_ASSIGN(auto channel, connect());
  BH_ASSIGN(const wire::Whoami::Answer me, channel->Call(wire::Whoami{}));
  channel.reset();
  const std::string inbox = arguments.Find("--into").value_or(Variable("HOME").value_or("/tmp") +
                                                              "/.cache/agentlink/mail");
  BH_ASSIGN(Files files, Files::OfAgent(inbox));
  files.set_unsafe_symlinks(cli::GetOptionsOf(arguments).unsafe_symlinks);
  ToolContext context(connect, std::move(files),
                      {{.name = me.name, .send_to = me.send_to, .hear_from = me.hear_from}},
                      PresentTurn());
  return ServeStdio(
      {"agentlink", AgentInstructions(me.name, context.turn().has_value()), MailTools(context)});
}

}  // namespace

cli::Command AgentCommand(const cli::CommandCaller& caller) {
  return caller.Define(
      {.name = "mcp",
       .summary = "Offer your links to a model, as an MCP server on stdin and stdout",
       .details = "Name it in an MCP client's settings. The client must pass on the variables "
                  "that start with AGENTLINK_.",
       .example = "--into mail",
       .parameters = {cli::Parameter::Option(
                          "--into", "DIR",
                          "Where mail's files go; by default ~/.cache/agentlink/mail"),
                      cli::UnsafeSymlinksParameter()}},
      ServeAgent);
}

}  // namespace bulkhead::mcp
