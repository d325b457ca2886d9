// The health check, and metrics for Prometheus.

#include <algorithm>

#include "base/format.h"
#include "frontends/web/handlers.h"

namespace bulkhead::web {
namespace {

// Prometheus's text format, which wants all the samples of a metric together. A label's value is a
// name or a number here, so none needs escaping.
class Exposition {
 public:
  void Add(std::string_view name, std::string_view help, std::string_view labels, uint64_t value) {
    std::string& text = metrics_[name];
    if (text.empty()) {
      text = Format("# HELP bulkhead_{0} {1}\n# TYPE bulkhead_{0} {2}\n", name, help,
                    name.ends_with("_total") ? "counter" : "gauge");
    }
    text += labels.empty() ? Format("bulkhead_{} {}\n", name, value)
                           : Format("bulkhead_{}{{{}}} {}\n", name, labels, value);
  }

  std::string Text() const {
    std::string all;
    for (const auto& [name, text] : metrics_) all += text;
    return all;
  }

 private:
  std::map<std::string_view, std::string> metrics_;
};

void AddMailbox(Exposition& metrics, const std::string& session, const auto& mailbox) {
  const std::string labels = Format(R"({},mailbox="{}")", session, mailbox.name);
  metrics.Add("messages_queued", "Messages that wait in a mailbox.", labels, mailbox.mail);
  metrics.Add("messages_held", "Messages delivered and not yet settled.", labels, mailbox.held);
}

void AddSession(Exposition& metrics, const control::SessionInfo& info) {
  const std::string session = Format(R"(session="{}")", info.name);
  metrics.Add("dead_letters", "Messages that were given up on.", session, info.dead_letters);
  metrics.Add("approvals_waiting", "Messages that wait for a person.", session, info.approvals);
  for (const control::MailboxInfo& mailbox : info.mailboxes) AddMailbox(metrics, session, mailbox);
  for (const control::AgentInfo& agent : info.agents) {
    const auto is_namesake = [&](const auto& mailbox) { return mailbox.name == agent.name; };
    if (std::none_of(info.mailboxes.begin(), info.mailboxes.end(), is_namesake)) {
      AddMailbox(metrics, session, agent);
    }
    const std::string labels = Format(R"({},agent="{}")", session, agent.name);
    metrics.Add("agent_state", "1 for the state that an agent is in.",
                Format(R"({},state="{}")", labels, NameOf(agent.state)), 1);
    metrics.Add("agent_lives_total", "Times that an agent was started.", labels, agent.lives);
    metrics.Add("agent_sent_total", "Messages that an agent sent.", labels, agent.sent);
    metrics.Add("agent_received_total", "Messages that an agent got.", labels, agent.received);
  }
}

void AddServer(Exposition& metrics, const Site& site) {
  std::map<std::string, uint64_t> open = site.open.Read();
  metrics.Add("web_connections", "Open connections.", "", open["connections"]);
  metrics.Add("web_sockets", "Open WebSockets of sessions.", "", open["sockets"]);
  for (const auto& [status, count] : site.responses.Read()) {
    metrics.Add("web_responses_total", "Responses.", Format(R"(status="{}")", status), count);
  }
}

}  // namespace

Result<ReportHealth::Answer> Handle(RouteRequest& request, const ReportHealth& /*report*/) {
  BH_ASSIGN(const auto status, request.caller.Call(control::BrokerStatus{}));
  if (status.storage_error) return Error{Code::kUnavailable, *status.storage_error};
  return ReportHealth::Answer{.version = status.version};
}

Result<void> Handle(RouteRequest& request, const ReportMetrics& /*report*/) {
  BH_ASSIGN(const auto status, request.caller.Call(control::BrokerStatus{}));
  Exposition metrics;
  metrics.Add("storage_ok", "0 while the disk refuses writes.", "", status.storage_error ? 0 : 1);
  metrics.Add("sessions", "Sessions.", R"(state="running")", status.running);
  metrics.Add("sessions", "Sessions.", R"(state="stopped")", status.sessions - status.running);
  if (!status.storage_error) {
    BH_ASSIGN(const auto listed, request.caller.Call(control::Ps{}));
    for (const control::SessionInfo& session : listed.sessions) AddSession(metrics, session);
  }
  AddServer(metrics, request.caller.site());
  return request.exchange.Respond(200, "text/plain; version=0.0.4", metrics.Text());
}

}  // namespace bulkhead::web
