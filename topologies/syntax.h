#pragma once

#include <string>
#include <string_view>

#include "topologies/problems.h"
#include "topologies/tree_builder.h"

namespace bulkhead::topologies {

// Each feeds decoded text to `tree`. False means that it stopped early, and has reported why.
bool ParseYaml(std::string_view text, TreeBuilder& tree, Problems& problems);
bool ParseJson(std::string_view text, TreeBuilder& tree, Problems& problems);

// As a JSON string. Bytes that are not UTF-8 pass, for whoever reads it to report.
std::string QuoteJson(std::string_view text);

}  // namespace bulkhead::topologies
