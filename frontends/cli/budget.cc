#include "frontends/cli/budget.h"

#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/table.h"
#include "protocol/control/core_calls.h"
#include "protocol/wire/json.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

std::string PlainAmount(uint64_t amount) { return std::to_string(amount); }
std::string CpuAmount(uint64_t ms) { return Format("{:.1f}s", static_cast<double>(ms) / 1000); }

TextTable::Cell UsedOf(std::optional<uint64_t> used, std::optional<uint64_t> limit,
                       std::string (*show)(uint64_t) = PlainAmount) {
  if (!used) return {};
  return {limit ? show(*used) + '/' + show(*limit) : show(*used)};
}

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
  BH_TRY(arguments.Has("--json") ? PrintLine(ToJson(answer.budgets))
                                 : Print(ListBudgets(answer.budgets, Style::For(STDOUT_FILENO))));
  return 0;
}

}  // namespace

std::string ListBudgets(std::span<const core::BudgetInfo> budgets, const Style& style) {
  TextTable table({"BUDGET", "MESSAGES", "CHAIN", "CPU", "TOKENS"});
  std::string spent;
  for (const core::BudgetInfo& budget : budgets) {
    table.Add({{budget.agent.value_or("(session)"), budget.spent ? Tone::kBad : Tone::kPlain},
               UsedOf(budget.used.messages, budget.limits.messages),
               UsedOf(budget.used.chain, budget.limits.chain),
               UsedOf(budget.used.cpu_ms, budget.limits.cpu_ms, CpuAmount),
               UsedOf(budget.used.tokens, budget.limits.tokens)});
    if (budget.spent) spent += style.Paint(Tone::kBad, *budget.spent) + '\n';
  }
  return table.Render(style) + spent;
}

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
