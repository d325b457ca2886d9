#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "broker/control/handlers.h"

namespace bulkhead::control {

Result<BrokerStatus::Answer> Handle(OperatorCall& call, const BrokerStatus& /*status*/) {
  return call.broker.Status();
}

Result<Identify::Answer> Handle(OperatorCall& call, const Identify& /*identify*/) {
  BH_ASSIGN(const sessions::Directory::Session session, call.FindSession());
  return Identify::Answer{session->record().Id(), session->record().created_at};
}

Answering<Ps> Handle(OperatorCall& call, const Ps& ps) {
  std::vector<sessions::Directory::Session> listed;
  if (call.session_name) {
    BH_CO_ASSIGN(listed.emplace_back(), call.FindSession());
  } else {
    for (const auto& [name, session] : call.broker.directory().sessions())
      listed.push_back(session);
  }
  Ps::Answer answer;
  answer.sessions.reserve(listed.size());  // The measurements refer to its items.
  TaskGroup measurements;
  for (const sessions::Directory::Session& session : listed) {
    SessionInfo& info = answer.sessions.emplace_back(session->Describe());
    if (ps.usage.value_or(false)) measurements.Spawn(session->lives().AddUsage(info));
  }
  co_await measurements.Join();
  co_return answer;
}

Result<Graph::Answer> Handle(OperatorCall& call, const Graph& /*graph*/) {
  if (!call.session->topology()) return call.session->failure();
  const topologies::Topology& topology = *call.session->topology();
  Graph::Answer answer;
  for (const topologies::Agent& agent : topology.agents) {
    answer.nodes.push_back({agent.name, "agent"});
    if (!agent.description.empty()) answer.nodes.back().description = agent.description;
  }
  for (const auto& queue : topology.queues) answer.nodes.push_back({queue.name, "queue"});
  for (const auto& topic : topology.topics) answer.nodes.push_back({topic, "topic"});
  for (const auto& board : topology.boards) answer.nodes.push_back({board, "board"});
  for (const auto& service : topology.services) answer.nodes.push_back({service.name, "service"});
  for (const topologies::Link& link : topology.links) {
    answer.links.push_back(
        {link.from, link.to, link.approve, link.replies, link.artifacts, link.ports});
  }
  return answer;
}

Answering<Progress> Handle(OperatorCall& call, const Progress& /*progress*/) {
  ConnectionState& connection = *call.connection;
  if (connection.progress_grew.has_waiters()) {
    co_return Error{Code::kInvalid, "wait for the last progress call's answer"};
  }
  if (connection.progress.empty()) co_await connection.progress_grew.Wait();
  const std::deque<std::string> lines = std::exchange(connection.progress, {});
  co_return Progress::Answer{{lines.begin(), lines.end()}};
}

}  // namespace bulkhead::control
