#pragma once

// A topology, arranged to answer who may reach what.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/wire/calls.h"
#include "topologies/model.h"

namespace bulkhead::core {

using topologies::kOperator;

// "coder" for "coder", "coder.1" and "coder.auth".
inline std::string_view AgentOf(std::string_view instance) {
  return instance.substr(0, instance.find('.'));
}

// Whether an operator's `name` means the instance. No name means every instance.
inline bool IsNamedBy(std::optional<std::string_view> name, std::string_view instance) {
  return !name || name == instance || name == AgentOf(instance);
}

// Whether the agent's sandboxes come and go with the work.
inline bool IsElastic(const topologies::Agent& agent) {
  return agent.fresh || (agent.replicas && agent.replicas->range);
}

enum class NodeKind { kOperator, kAgent, kQueue, kTopic, kBoard, kService };
BH_ENUM_NAMES(NodeKind, "operator", "agent", "queue", "topic", "board", "service")

// Something that a link can join.
struct PolicyNode {
  std::string name;
  NodeKind kind = NodeKind::kAgent;
  const topologies::Agent* agent = nullptr;
  const topologies::Queue* queue = nullptr;
  std::vector<const PolicyNode*> targets;
  std::vector<const PolicyNode*> sources;
  std::map<const PolicyNode*, const topologies::Link*> links;  // To the targets.
};

// The templates that a message to an agent or a queue may choose from.
std::vector<std::string> TemplatesOf(const PolicyNode& node);

// Where a message or a board write may go, and by which link.
struct Route {
  const PolicyNode* to;
  const topologies::Link* link;  // Never null. The operator's links are implied, and allow all.
};

class Policy {
 public:
  explicit Policy(std::shared_ptr<const topologies::Topology> topology);
  Policy(Policy&&) = default;
  Policy& operator=(Policy&&) = default;

  const topologies::Topology& topology() const { return *topology_; }
  const std::shared_ptr<const topologies::Topology>& shared_topology() const { return topology_; }
  const PolicyNode* Find(std::string_view name) const;
  const topologies::Agent* FindAgent(std::string_view name) const;

  // `caller` is an instance of an agent of this topology, or the operator. A name that does not
  // exist is denied in the same words as one without a link.
  Result<Route> RouteMessage(std::string_view caller, std::string_view address) const;
  Result<Route> RouteBoardWrite(std::string_view caller, std::string_view board) const;
  Result<void> CheckBoardRead(std::string_view caller, std::string_view board) const;
  Result<void> CheckSource(std::string_view caller, std::string_view source) const;

  std::vector<wire::Peer> SendsTo(std::string_view caller) const;
  std::vector<wire::Peer> HearsFrom(std::string_view caller) const;

 private:
  const PolicyNode& NodeOf(std::string_view caller) const;
  std::optional<Route> RouteTo(const PolicyNode& from, std::string_view name) const;

  std::shared_ptr<const topologies::Topology> topology_;
  std::map<std::string, PolicyNode, std::less<>> nodes_;
};

}  // namespace bulkhead::core
