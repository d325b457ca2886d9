#pragma once

// Turns the bytes of a YAML or JSON file into a tree of nodes that know their line and column.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

struct MapEntry {
  NodePtr key;  // A scalar or a null.
  NodePtr value;
};

// A value of a YAML or JSON file. Aliases and merge keys are resolved, and a map's keys are unique.
struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  SourceLocation position;
  std::string text;  // A scalar or a null as it was spelt, so that 1.10 stays 1.10.
  // Where `text` starts, if it stands in the file on one line and without escapes.
  std::optional<SourceLocation> verbatim;
  std::vector<NodePtr> items;
  std::vector<MapEntry> entries;
  uint64_t weight = 0;  // About the bytes that it would take with every alias written out.
  uint32_t depth = 0;   // Levels of lists and maps.
};

// Parses YAML or JSON, in UTF-8, UTF-16 or UTF-32 and with any line ends. An empty file is a null
// node. `problems` must start out empty. Returns no node if the problems leave no tree to read.
// `path` is not opened.
NodePtr ParseDocument(std::string_view bytes, const fs::path& path, uint64_t max_weight,
                      Problems& problems);

inline constexpr std::string_view kReplacementCharacter = "\xef\xbf\xbd";

struct Decoded {
  std::string text;    // UTF-8 with \n line ends, and no byte order mark.
  bool lossy = false;  // Invalid bytes were replaced by kReplacementCharacter.
};

// Tells UTF-8, UTF-16 and UTF-32 apart by their first bytes, as the YAML specification does.
Decoded Decode(std::string_view bytes);

// Builds nodes from a parser's events. A method that returns false has reported why parsing must
// stop.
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
  std::map<std::string, NodePtr> anchors_;  // An anchor is null while its node is still open.
  NodePtr root_ = std::make_shared<Node>();
};

// The parsers behind ParseDocument, over libyaml and nlohmann::json. Each feeds decoded text to
// `tree`. If it stops early, it reports why and returns false.
bool ParseYaml(std::string_view text, TreeBuilder& tree, Problems& problems);
bool ParseJson(std::string_view text, TreeBuilder& tree, Problems& problems);

}  // namespace bulkhead::topologies
