#include "topologies/document.h"

#include <utility>

#include "topologies/encoding.h"
#include "topologies/syntax.h"
#include "topologies/tree_builder.h"

namespace bulkhead::topologies {

NodePtr ParseDocument(std::string_view bytes, const std::filesystem::path& path,
                      uint64_t max_weight, Problems& problems) {
  const Decoded decoded = Decode(bytes);
  const auto parse = [&](auto syntax, Problems& found) {
    TreeBuilder tree(max_weight, decoded.lossy, found);
    return syntax(decoded.text, tree, found) ? tree.root() : nullptr;
  };

  // JSON goes first, as libyaml refuses some of it: surrogate pairs, and some tabs.
  Problems as_json;
  if (NodePtr root = parse(ParseJson, as_json)) {
    problems = std::move(as_json);
    return root;
  }
  NodePtr root = parse(ParseYaml, problems);
  if (!root && path.extension() == ".json") problems = std::move(as_json);
  return root;
}

}  // namespace bulkhead::topologies
