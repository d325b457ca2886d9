#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  std::string text;  // As it was spelt, so 1.10 stays 1.10. A null's too.
  // Where `text` starts, if it stands in the file on one line and without escapes.
  std::optional<SourceLocation> verbatim;
  std::vector<NodePtr> items;
  std::vector<MapEntry> entries;
  uint64_t weight = 0;  // About the bytes that it would take with every alias written out.
  uint32_t depth = 0;   // Levels of lists and maps.
};

// Takes YAML or JSON, in UTF-8, UTF-16 or UTF-32 and with any line ends. An empty file is a null
// node. Returns no node when the problems, which start out empty, leave no tree to read. `path`
// is not opened.
NodePtr ParseDocument(std::string_view bytes, const std::filesystem::path& path,
                      uint64_t max_weight, Problems& problems);

}  // namespace bulkhead::topologies
