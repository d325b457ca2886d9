#pragma once

// The control API's calls that serve a page: a session's shape, and how long a visitor keeps it.

#include <variant>

#include "protocol/wire/calls.h"

namespace bulkhead::control {

// What the session's topology declares.
struct Graph {
  static constexpr std::string_view kOp = "graph";
  struct Node {
    std::string name;
    std::string kind;  // agent, queue, topic, board or service.
    std::optional<std::string> description;

    BH_FIELDS(name, kind, description)
  };
  struct Link {
    std::string from;
    std::string to;
    bool approve = false;
    bool replies = true;
    bool artifacts = true;
    std::vector<uint16_t> ports;

    BH_FIELDS(from, to, approve, replies, artifacts, ports)
  };
  struct Answer {
    std::vector<Node> nodes;
    std::vector<Link> links;

    BH_FIELDS(nodes, links)
  };

  BH_FIELDS()
};

// Answers once the session has been removed. With `hold`, one that was started with `linger_ms`
// stays for as long as this connection does.
struct Tie {
  static constexpr std::string_view kOp = "tie";
  using Answer = wire::Empty;

  bool hold = false;

  BH_FIELDS(hold)
};

using WebCommand = std::variant<Graph, Tie>;

}  // namespace bulkhead::control
