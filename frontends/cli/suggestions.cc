#include "frontends/cli/suggestions.h"

#include "frontends/cli/connect.h"
#include "frontends/library/control.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

Result<std::vector<control::SessionInfo>> SessionsOfRunningBroker() {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  if (!launcher.BrokerListens()) return Error{Code::kUnavailable, "no broker is running"};
  BH_ASSIGN(const auto channel, client::Connect(launcher));
  BH_ASSIGN(auto answer, channel->Call(control::Ps{}));
  return std::move(answer.sessions);
}

}  // namespace

std::vector<std::string> SuggestNames(std::string_view parameter, const Arguments& given) {
  if (parameter != kSession && parameter != "AGENT" && parameter != "TO") return {};
  const auto sessions = SessionsOfRunningBroker();
  if (!sessions) return {};
  std::vector<std::string> names;
  for (const control::SessionInfo& session : *sessions) {
    if (parameter == kSession) names.push_back(session.name);
    if (session.name != given.Text(kSession)) continue;
    for (const auto& agent : session.agents) names.push_back(agent.name);
    if (parameter != "TO") continue;
    for (const auto& mailbox : session.mailboxes) names.push_back(mailbox.name);
  }
  return names;
}

}  // namespace bulkhead::cli
