#include <unistd.h>

#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "frontends/cli/agent_lines.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

struct JsonOutput {
  std::string agent;
  std::string stream;
  Instant at;
  wire::Body data;  // Text where it can be.

  BH_FIELDS(agent, stream, at, data)
};

std::string JsonLine(const control::Output& piece) {
  return ToJson(JsonOutput{piece.agent, piece.stream, piece.at, wire::Body::Of(piece.data.data)}) +
         '\n';
}

Result<int> Logs(const Arguments& arguments) {
  const bool follow = arguments.Has("--follow");
  control::Logs call{.agent = arguments.Find("AGENT"), .follow = follow};
  BH_ASSIGN(call.message, OptionalId(arguments, "--message"));
  if (call.agent && call.message) return Error{Code::kInvalid, "give AGENT or --message, not both"};
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  AgentLines lines(Style::For(STDOUT_FILENO));
  while (true) {
    BH_ASSIGN(const auto page, channel->Call(call));
    for (const control::Output& piece : page.output) lines.Expect(piece.agent);
    std::string text;
    for (const control::Output& piece : page.output) {
      text += arguments.Has("--json") ? JsonLine(piece)
                                      : lines.Add(piece.agent, piece.stream, piece.data.data);
    }
    const bool last = page.stopped || (page.output.empty() && !follow);
    BH_TRY(Print(last ? text + lines.FinishAll() : text));
    if (last) return 0;
    call.cursor = page.cursor;
  }
}

}  // namespace

Command LogsCommand() {
  return {.name = "logs",
          .summary = "Show what agents printed",
          .details =
              "Prints `agent | line`, with control characters spelt out. --json has the exact "
              "bytes.",
          .example =
              "bulkhead logs review\nbulkhead logs review coder -f\n"
              "bulkhead logs review --message m1-7",
          .parameters = {SessionParameter(),
                         Parameter::Positional("AGENT", "Only this agent or instance").Optional(),
                         Parameter::Option("--message", "ID", "Only the life that last held it"),
                         Parameter::Flag("-f,--follow", "Go on until the session stops"),
                         Parameter::Flag("--json", "Print each piece of output as a line of JSON")},
          .run = Logs};
}

}  // namespace bulkhead::cli
