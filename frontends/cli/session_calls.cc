#include "frontends/cli/session_calls.h"

#include <algorithm>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/path.h"
#include "frontends/library/control.h"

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

Parameter SessionParameter() { return Parameter::Positional(kSession, "The session's name or id"); }

Result<std::unique_ptr<agentlink::Channel>> ConnectAsOperator(const Arguments& arguments) {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  BH_ASSIGN(auto channel, client::Connect(launcher));
  if (arguments.Has(kSession)) BH_TRY(client::Bind(*channel, arguments.Text(kSession)));
  return channel;
}

Result<control::SessionInfo> LookUpSession(agentlink::Channel& channel) {
  BH_ASSIGN(auto answer, channel.Call(control::Ps{}));
  if (answer.sessions.size() != 1) return Error{Code::kNotFound, "there is no such session"};
  return std::move(answer.sessions.front());
}

std::string DescribeRemoval(const std::string& owner, const std::string& unsaved) {
  return Format("removed {} with its unsaved work ({})", owner, unsaved);
}

Result<wire::Bytes> AbsoluteFile(const Arguments& arguments) {
  if (arguments.Text("FILE") == "-") {
    return Error{Code::kInvalid,
                 "the broker opens FILE itself, so it cannot be stdin or stdout; name a file"};
  }
  std::error_code ignored;  // The broker then asks for an absolute path.
  return wire::Bytes{fs::absolute(arguments.Text("FILE"), ignored)};
}

std::string NextStepsHint(const std::string& session) {
  return Format(
      "look at it:  bulkhead ps {0}; bulkhead logs {0}; bulkhead trace {0}\n"
      "resume it:   bulkhead up --name {0}\n"
      "remove it:   bulkhead rm {0}",
      session);
}

Result<int> CallForEachMessage(agentlink::Channel& channel, std::span<const wire::MessageId> ids,
                               const std::function<agentlink::CallId(wire::MessageId)>& start) {
  // Calls that are in flight together share a sync.
  constexpr size_t kTogether = 256;
  int exit_code = 0;
  std::vector<agentlink::CallId> calls;
  for (size_t done = 0; done < ids.size(); ++done) {
    while (calls.size() < std::min(ids.size(), done + kTogether)) {
      calls.push_back(start(ids[calls.size()]));
    }
    BH_ASSIGN(const agentlink::Answered answered, channel.Finish(calls[done]));
    if (answered.failure) {
      NoteError(answered.failure->ToError());
      exit_code = ExitCodeFor(answered.failure->ToError().code);
    } else {
      BH_TRY(PrintLine(ids[done].ToString()));
    }
  }
  return exit_code;
}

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
