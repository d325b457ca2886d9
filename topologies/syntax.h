#pragma once

// The YAML and JSON parsers behind ParseDocument, over libyaml and nlohmann::json.

#include <string_view>

#include "topologies/document.h"
#include "topologies/problems.h"

namespace bulkhead::topologies {

// Each parser feeds decoded text to `tree`. If it stops early, it reports why and returns false.
bool ParseYaml(std::string_view text, TreeBuilder& tree, Problems& problems);
bool ParseJson(std::string_view text, TreeBuilder& tree, Problems& problems);

}  // namespace bulkhead::topologies
