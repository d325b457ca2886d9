#include <unistd.h>

#include <algorithm>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using control::AgentInfo;
using control::AgentState;
using control::SessionInfo;

TextTable::Cell Number(uint64_t number) { return {std::to_string(number)}; }

TextTable::Cell Size(const std::optional<uint64_t>& bytes) {
  return {bytes ? SizeWord(*bytes) : ""};
}

bool IsAlive(const AgentInfo& agent) {
  return agent.state == AgentState::kRunning || agent.state == AgentState::kFrozen ||
         agent.state == AgentState::kPaused;
}

TextTable::Cell NoteOn(const AgentInfo& agent) {
  if (agent.waits_for) return {"waits for " + *agent.waits_for};
  return {agent.ended ? (IsAlive(agent) ? "last life " : "") + *agent.ended : ""};
}

TextTable::Cell StateOf(const SessionInfo& session) {
  const bool running = session.state == control::SessionState::kRunning;
  const Tone stopped = session.ok.value_or(true) ? Tone::kPlain : Tone::kBad;
  return {std::string(NameOf(session.state)), running ? Tone::kGood : stopped};
}

TextTable::Cell StateOf(const AgentInfo& agent) {
  TextTable::Cell cell{std::string(NameOf(agent.state))};
  if (agent.state == AgentState::kRunning) cell.tone = Tone::kGood;
  if (agent.state == AgentState::kFrozen) cell.tone = Tone::kFaint;
  if (agent.state == AgentState::kRestarting || agent.state == AgentState::kPaused) {
    cell.tone = Tone::kWarning;
  }
  if (agent.state == AgentState::kExited && agent.exit_code != 0) cell.tone = Tone::kBad;
  return cell;
}

std::string ListSessions(const std::vector<SessionInfo>& sessions, const Style& style) {
  TextTable table({"SESSION", "STATE", "AGENTS", "MAIL", "DEAD", "AGE", "ENDED"});
  for (const SessionInfo& session : sessions) {
    uint64_t mail = 0;
    for (const AgentInfo& agent : session.agents) mail += agent.mail;
    for (const control::MailboxInfo& mailbox : session.mailboxes) mail += mailbox.mail;
    const auto alive = std::ranges::count_if(session.agents, IsAlive);
    table.Add({{session.name},
               StateOf(session),
               {Format("{}/{}", alive, session.agents.size())},
               Number(mail),
               Number(session.dead_letters),
               {AgeWord(session.created_at)},
               {session.ended.value_or("")}});
  }
  return table.Render(style);
}

std::string ListAgents(const SessionInfo& session, const Style& style) {
  TextTable table({"AGENT", "STATE", "SANDBOX", "PID", "LIVES", "MAIL", "HELD", "CPU", "MEMORY",
                   "DISK", "SENT/RECV", "NET-OUT/IN", "NOTE"});
  for (const AgentInfo& agent : session.agents) {
    table.Add({{agent.name},
               StateOf(agent),
               {agent.sandbox},
               {agent.pid ? std::to_string(*agent.pid) : ""},
               Number(agent.lives),
               Number(agent.mail),
               Number(agent.held),
               {agent.cpu_seconds ? Format("{:.1f}s", *agent.cpu_seconds) : ""},
               Size(agent.memory),
               Size(agent.disk),
               {Format("{}/{}", agent.sent, agent.received)},
               {SizeWord(agent.net_out) + '/' + SizeWord(agent.net_in)},
               NoteOn(agent)});
  }
  return table.Render(style);
}

// Empty for a session that has had nothing to do with providers.
std::string ListBoxes(const SessionInfo& session, const Style& style) {
  if (!session.box_seconds && std::ranges::none_of(session.agents, [](const AgentInfo& agent) {
        return agent.fallback.has_value();
      })) {
    return "";
  }
  TextTable table({"AGENT", "BOX", "BOX-SECONDS", "FALLBACK"});
  const auto seconds = [](const std::optional<double>& time) {
    return TextTable::Cell{Format("{:.0f}", time.value_or(0))};
  };
  for (const AgentInfo& agent : session.agents) {
    if (!agent.box_seconds && !agent.fallback) continue;
    table.Add({{agent.name},
               {agent.box.value_or("")},
               seconds(agent.box_seconds),
               {agent.fallback ? Format("to {}, since {}", agent.sandbox, *agent.fallback) : "",
                Tone::kWarning}});
  }
  table.Add({{"(all)"}, {""}, seconds(session.box_seconds), {""}});
  return '\n' + table.Render(style);
}

std::string ListMailboxes(const SessionInfo& session, const Style& style) {
  TextTable table({"MAILBOX", "KIND", "MAIL", "HELD"});
  for (const control::MailboxInfo& mailbox : session.mailboxes) {
    table.Add({{mailbox.name}, {mailbox.kind}, Number(mailbox.mail), Number(mailbox.held)});
  }
  return table.Render(style);
}

std::string ListUsage(const SessionInfo& session, const Style& style) {
  std::vector<core::BudgetInfo> budgets = session.budgets;
  if (budgets.empty() && session.usage.tokens == 0) return "";
  if (budgets.empty() || budgets.front().agent)
    budgets.insert(budgets.begin(), {.used = session.usage});
  return '\n' + ListBudgets(budgets, style);
}

// Lists what only the operator can resolve. `in_full` is for a session that is listed alone.
std::string ListWarnings(const SessionInfo& session, bool in_full, const Style& style) {
  std::vector<std::string> warnings;
  if (in_full) warnings = session.warnings;
  for (const core::BudgetInfo& budget : session.budgets) {
    if (budget.spent && !in_full) warnings.push_back(*budget.spent);
  }
  if (session.approvals > 0) {
    warnings.push_back(
        Format("{} for approval; see: bulkhead approve {}",
               Count(session.approvals, "message") + (session.approvals == 1 ? " waits" : " wait"),
               session.name));
  }
  std::string text;
  for (const std::string& warning : warnings)
    text += style.Paint(Tone::kWarning, Printable(warning)) + '\n';
  return text;
}

Result<int> Ps(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  const bool shows_agents = arguments.Has(kSession) || arguments.Has("--json");
  BH_ASSIGN(const auto answer, channel->Call(control::Ps{.usage = shows_agents}));
  const bool one = arguments.Has(kSession) && answer.sessions.size() == 1;
  if (arguments.Has("--json")) {
    return ZeroOrError(PrintLine(one ? ToJson(answer.sessions.front()) : ToJson(answer.sessions)));
  }
  const Style style = Style::For(STDOUT_FILENO);
  std::string text = ListSessions(answer.sessions, style);
  if (one) {
    text += '\n' + ListAgents(answer.sessions.front(), style);
    text += ListBoxes(answer.sessions.front(), style);
    text += '\n' + ListMailboxes(answer.sessions.front(), style);
    text += ListUsage(answer.sessions.front(), style);
  }
  std::string warnings;
  for (const SessionInfo& session : answer.sessions) warnings += ListWarnings(session, one, style);
  return ZeroOrError(Print(warnings.empty() ? text : text + '\n' + warnings));
}

}  // namespace

Command PsCommand() {
  return {
      .name = "ps",
      .summary = "List the sessions, or the agents and mailboxes of one",
      .details =
          "CPU, MEMORY and NET-OUT/IN are of an agent's present life, and DISK is what its "
          "volume takes. SENT/RECV counts messages. BOX-SECONDS is for how long it has had boxes "
          "at providers, in all its lives.",
      .example = "bulkhead ps\nbulkhead ps review --json",
      .parameters = {SessionParameter().Optional(),
                     Parameter::Flag("--json", "Print a list of sessions, or the one named")},
      .run = Ps};
}

}  // namespace bulkhead::cli
