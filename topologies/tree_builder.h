#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "topologies/document.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {

// Makes nodes of a parser's events. A call that returns false has reported why parsing must stop.
class TreeBuilder {
 public:
  // `lossy` is as in Decoded: stray bytes are harmless in a comment, and a problem in a value.
  TreeBuilder(uint64_t max_weight, bool lossy, Problems& problems)
      : max_weight_(max_weight), lossy_(lossy), problems_(problems) {}

  bool Scalar(Node scalar, const std::string& anchor = "");
  bool Alias(const std::string& anchor, SourceLocation position);
  bool Open(Node::Kind kind, SourceLocation position, const std::string& anchor = "");
  bool Close();

  const NodePtr& root() const { return root_; }

 private:
  // A list or map that is not closed yet. A map's keys and values alternate in `items`.
  struct Frame {
    Node node;
    std::string anchor;
  };

  bool Finish(Node node, const std::string& anchor);
  bool Attach(NodePtr node, SourceLocation position);
  bool Weigh(uint64_t weight, SourceLocation position);
  std::vector<MapEntry> Pair(const std::vector<NodePtr>& items);
  std::vector<MapEntry> Merge(const std::vector<MapEntry>& written);

  uint64_t max_weight_;
  bool lossy_;
  Problems& problems_;
  uint64_t weight_ = 0;
  std::vector<Frame> open_;
  std::map<std::string, NodePtr> anchors_;  // Empty while the node is open.
  NodePtr root_ = std::make_shared<Node>();
};

}  // namespace bulkhead::topologies
