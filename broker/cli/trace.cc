#include <unistd.h>

#include "agentlink/cli/json.h"
#include "agentlink/cli/output.h"
#include "broker/cli/commands.h"
#include "broker/cli/connect.h"
#include "broker/cli/describe.h"
#include "broker/control/calls.h"

namespace bulkhead::cli {
namespace {

Result<int> Trace(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  const Style style = Style::For(STDOUT_FILENO);
  const bool follow = arguments.Has("--follow");
  control::Events call{.follow = follow};
  while (true) {
    BH_ASSIGN(const auto page, channel->Call(call));
    if (page.trimmed) Note("earlier events are no longer kept; `limits.journal` sets how much is");
    std::string lines;
    for (const wire::Body& event : page.events) {
      BH_ASSIGN(const std::string line, arguments.Has("--json")
                                            ? PackedToJson(event.packed())
                                            : DescribeEvent(event.packed(), style));
      lines += line + '\n';
    }
    BH_TRY(Print(lines));
    if (page.stopped || (page.events.empty() && !follow)) return 0;
    call.cursor = page.cursor;
  }
}

}  // namespace

Command TraceCommand() {
  return {.name = "trace",
          .summary = "Show who said what to whom",
          .details =
              "Prints the session's journal, oldest first. Long bodies are cut short, but "
              "not in --json.",
          .example = "bulkhead trace review\nbulkhead trace review --json -f",
          .parameters = {SessionParameter(),
                         Parameter::Flag("-f,--follow", "Go on until the session stops"),
                         Parameter::Flag("--json", "Print each event as a line of JSON")},
          .run = Trace};
}

}  // namespace bulkhead::cli
