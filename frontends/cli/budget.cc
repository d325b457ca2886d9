
#include <unistd.h>

#include "base/cli/output.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/core_calls.h"
#include "protocol/wire/json.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

Result<int> ShowOrSetBudget(const Arguments& arguments) {
  control::SetBudget call{.agent = arguments.Find("AGENT")};
  BH_ASSIGN(call.messages, arguments.FindNumber("--messages"));
  if (topologies::LowerCase(arguments.Text("--chain")) == "none") {
    call.chain = INT64_MAX;
  } else {
    BH_ASSIGN(call.chain, arguments.FindNumber("--chain"));
  }
  BH_ASSIGN(call.tokens, arguments.FindNumber("--tokens"));
  BH_ASSIGN(const std::optional<Duration> cpu, arguments.FindDuration("--cpu"));
  if (cpu) call.cpu_ms = cpu->count();
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto answer, channel->Call(call));
  return ZeroOrError(arguments.Has("--json")
                         ? PrintLine(ToJson(answer.budgets))
                         : Print(ListBudgets(answer.budgets, Style::For(STDOUT_FILENO))));
}

}  // namespace

Command BudgetCommand() {
  return {
      .name = "budget",
      .summary = "Show what a session has used of its budgets, or raise one",
      .details =
          "A limit is the new total, not an addition, and stands until the topology's own "
          "changes. Agents that it had paused go on. A session that `run` stopped goes on at "
          "`bulkhead up --name SESSION`.",
      .example =
          "bulkhead budget review\n"
          "bulkhead budget review --chain 200\n"
          "bulkhead budget review coder --tokens 2000000 --cpu 1h",
      .parameters = {SessionParameter(),
                     Parameter::Positional("AGENT", "Whose limits to set; by default the session's")
                         .Optional(),
                     Parameter::Option("--messages", "N", "How many messages agents may send"),
                     Parameter::Option("--chain", "N",
                                       "How many in a row may each cause the next, or none"),
                     Parameter::Option("--cpu", "D", "CPU time, such as 90s or 1h"),
                     Parameter::Option("--tokens", "N", "Tokens, at services with a `meter`"),
                     Parameter::Flag("--json", "Print the budgets as a list")},
      .run = ShowOrSetBudget};
}

}  // namespace bulkhead::cli
