#include "broker/control/web_service.h"

namespace bulkhead::control {
namespace {

Graph::Answer GraphOf(const topologies::Topology& topology) {
  Graph::Answer graph;
  for (const topologies::Agent& agent : topology.agents) {
    graph.nodes.push_back({agent.name, "agent"});
    if (!agent.description.empty()) graph.nodes.back().description = agent.description;
  }
  for (const auto& queue : topology.queues) graph.nodes.push_back({queue.name, "queue"});
  for (const auto& topic : topology.topics) graph.nodes.push_back({topic, "topic"});
  for (const auto& board : topology.boards) graph.nodes.push_back({board, "board"});
  for (const auto& service : topology.services) graph.nodes.push_back({service.name, "service"});
  for (const topologies::Link& link : topology.links) {
    graph.links.push_back(
        {link.from, link.to, link.approve, link.replies, link.artifacts, link.ports});
  }
  return graph;
}

}  // namespace

void ServeWebCommand(Broker& broker, const sessions::Directory::Session& session,
                     const WebCommand& command, PendingWork& errands, const Responder& respond) {
  const Tie* tie = std::get_if<Tie>(&command);
  if (tie == nullptr) {
    return session->topology() ? respond(GraphOf(*session->topology()))
                               : respond(session->failure());
  }
  // The hold goes with the errand. Notify lets a quiet session drop what the connection waited for.
  errands.Begin(
      [weak = std::weak_ptr(session), hold = tie->hold ? broker.ties().Hold(session) : nullptr] {
        if (const auto present = weak.lock()) present->Notify();
      });
  session->Until([&directory = broker.directory(), tied = session.get(), respond] {
    if (!respond.is_wanted()) return true;
    if (directory.Has(tied->shared_from_this())) return false;
    respond(wire::Empty{});
    return true;
  });
}

}  // namespace bulkhead::control
