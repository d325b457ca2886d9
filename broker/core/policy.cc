#include "broker/core/policy.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {
namespace {

const topologies::Link kOpenLink;

wire::Peer PeerOf(const PolicyNode& node, const topologies::Link& link) {
  wire::Peer peer{.name = node.name, .kind = std::string(NameOf(node.kind))};
  if (node.agent != nullptr && !node.agent->description.empty()) {
    peer.description = node.agent->description;
  }
  if (!link.replies) peer.replies = false;
  if (!link.artifacts) peer.artifacts = false;
  peer.max_size = link.max_size;
  if (link.approve) peer.approve = true;
  if (auto names = TemplatesOf(node); names.size() > 1) peer.templates = std::move(names);
  return peer;
}

// " (did you mean x?); `caller` may `verb`: x, y", of the peers that are boards or are not.
std::string Choices(std::string_view wanted, std::string_view caller, std::string_view verb,
                    const std::vector<wire::Peer>& peers, bool boards) {
  constexpr size_t kMostListed = 40;
  std::vector<std::string> names;
  for (const wire::Peer& peer : peers) {
    if (peer.kind == NameOf(NodeKind::kService)) continue;
    if ((peer.kind == NameOf(NodeKind::kBoard)) == boards) names.push_back(peer.name);
  }
  const std::string hint = DidYouMean(wanted, names);
  if (const size_t count = names.size(); count > kMostListed) {
    names.resize(kMostListed);
    names.push_back(Format("and {} more", count - kMostListed));
  }
  return Format("; {} may {}: {}{}", caller, verb, names.empty() ? "none" : Join(names), hint);
}

}  // namespace

std::vector<std::string> TemplatesOf(const PolicyNode& node) {
  std::vector<std::string> names;
  for (const PolicyNode* reader : node.queue != nullptr ? node.targets : std::vector{&node}) {
    if (reader->agent == nullptr || !reader->agent->fresh) continue;
    for (const topologies::Base& base : reader->agent->bases) {
      if (std::find(names.begin(), names.end(), base.written) == names.end())
        names.push_back(base.written);
    }
  }
  return names;
}

Policy::Policy(std::shared_ptr<const topologies::Topology> topology)
    : topology_(std::move(topology)) {
  const auto add = [&](const std::string& name, NodeKind kind) -> PolicyNode& {
    return nodes_[name] = PolicyNode{.name = name, .kind = kind};
  };
  add(std::string(kOperator), NodeKind::kOperator);
  for (const auto& agent : topology_->agents) add(agent.name, NodeKind::kAgent).agent = &agent;
  for (const auto& queue : topology_->queues) add(queue.name, NodeKind::kQueue).queue = &queue;
  for (const auto& topic : topology_->topics) add(topic, NodeKind::kTopic);
  for (const auto& board : topology_->boards) add(board, NodeKind::kBoard);
  for (const auto& service : topology_->services) add(service.name, NodeKind::kService);
  for (const topologies::Link& link : topology_->links) {
    PolicyNode& from = nodes_.at(link.from);
    PolicyNode& to = nodes_.at(link.to);
    from.targets.push_back(&to);
    from.links[&to] = &link;
    to.sources.push_back(&from);
  }
}

const PolicyNode* Policy::Find(std::string_view name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : &found->second;
}

const topologies::Agent* Policy::FindAgent(std::string_view name) const {
  const PolicyNode* node = Find(name);
  return node == nullptr ? nullptr : node->agent;
}

const PolicyNode& Policy::NodeOf(std::string_view caller) const {
  const PolicyNode* node = Find(AgentOf(caller));
  BH_CHECK(node != nullptr);
  return *node;
}

std::optional<Route> Policy::RouteTo(const PolicyNode& from, std::string_view name) const {
  const PolicyNode* to = Find(name);
  if (to == nullptr) return std::nullopt;
  if (const auto found = from.links.find(to); found != from.links.end()) {
    return Route{to, found->second};
  }
  if (from.kind != NodeKind::kOperator && to->kind != NodeKind::kOperator) return std::nullopt;
  return Route{to, &kOpenLink};
}

Result<Route> Policy::RouteMessage(std::string_view caller, std::string_view address) const {
  const std::optional<Route> route = RouteTo(NodeOf(caller), AgentOf(address));
  if (route && route->to->kind == NodeKind::kBoard) {
    return Fail(Code::kInvalid, "{} is a board, which takes no messages; use `board set`",
                route->to->name);
  }
  if (route && route->to->kind == NodeKind::kService) {
    return Fail(Code::kInvalid, "{} is a service, which takes no messages; connect to it",
                route->to->name);
  }
  if (route && (route->to->agent != nullptr || route->to->name == address)) return *route;
  return Fail(Code::kDenied, "no link from {} to {}{}", caller, Excerpt(address),
              Choices(AgentOf(address), caller, "send to", SendsTo(caller), false));
}

Result<Route> Policy::RouteBoardWrite(std::string_view caller, std::string_view board) const {
  const std::optional<Route> route = RouteTo(NodeOf(caller), board);
  // No topology has `approve` on a link to a board. If one did, its writes would be refused.
  if (route && route->to->kind == NodeKind::kBoard && !route->link->approve) return *route;
  return Fail(Code::kDenied, "no link from {} to a board {}{}", caller, Excerpt(board),
              Choices(board, caller, "write", SendsTo(caller), true));
}

Result<void> Policy::CheckBoardRead(std::string_view caller, std::string_view board) const {
  const PolicyNode& reader = NodeOf(caller);
  const PolicyNode* node = Find(board);
  if (node != nullptr && node->kind == NodeKind::kBoard &&
      (node->links.contains(&reader) || RouteTo(reader, board))) {
    return {};
  }
  return Fail(Code::kDenied, "no link from a board {} to {}{}", Excerpt(board), caller,
              Choices(board, caller, "read", HearsFrom(caller), true));
}

Result<void> Policy::CheckSource(std::string_view caller, std::string_view source) const {
  const PolicyNode& reader = NodeOf(caller);
  const PolicyNode* node = Find(AgentOf(source));
  // Any agent may be behind a queue, a topic or a reply.
  if (node != nullptr && node->kind != NodeKind::kBoard &&
      (node->agent != nullptr || node->name == kOperator || node->links.contains(&reader))) {
    return {};
  }
  return Fail(Code::kDenied, "no link from {} to {}{}", Excerpt(source), caller,
              Choices(AgentOf(source), caller, "hear from", HearsFrom(caller), false));
}

std::vector<wire::Peer> Policy::SendsTo(std::string_view caller) const {
  const PolicyNode& self = NodeOf(caller);
  std::vector<wire::Peer> peers;
  if (self.kind == NodeKind::kOperator) {
    for (const auto& [name, node] : nodes_) {
      if (&node != &self && node.kind != NodeKind::kService)
        peers.push_back(PeerOf(node, kOpenLink));
    }
    return peers;
  }
  for (const PolicyNode* target : self.targets)
    peers.push_back(PeerOf(*target, *self.links.at(target)));
  if (const PolicyNode* host = Find(kOperator); !self.links.contains(host)) {
    peers.push_back(PeerOf(*host, kOpenLink));
  }
  return peers;
}

std::vector<wire::Peer> Policy::HearsFrom(std::string_view caller) const {
  const PolicyNode& self = NodeOf(caller);
  std::vector<wire::Peer> peers;
  const auto add = [&](const PolicyNode& node) {
    peers.push_back({.name = node.name, .kind = std::string(NameOf(node.kind))});
  };
  for (const PolicyNode* source : self.sources) add(*source);
  for (const auto& [name, node] : nodes_) {
    if (node.links.contains(&self)) continue;
    const bool implied = self.kind == NodeKind::kOperator ? node.kind == NodeKind::kAgent
                                                          : node.kind == NodeKind::kOperator;
    if (implied || (node.kind == NodeKind::kBoard && RouteTo(self, name))) add(node);
  }
  return peers;
}

}  // namespace bulkhead::core
