#pragma once

// What an agent's `template`, `workspace` and `tools` came to. A session stores it, so that all the
// agent's lives start from the same. The default is right for an agent that has none of those.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "broker/sandboxes/backend/root.h"
#include "broker/sandboxes/imports/tools.h"
#include "protocol/wire/fields.h"

namespace bulkhead::templates {

struct Prepared {
  std::vector<sandbox::Root> roots;  // One for each of its `bases`.
  std::optional<std::string> snapshot;
  imports::Tools tools;
  std::string search_path;

  BH_FIELDS(roots, snapshot, tools, search_path)
};

using PreparedAgents = std::map<std::string, Prepared>;  // By the agent's name.

}  // namespace bulkhead::templates
