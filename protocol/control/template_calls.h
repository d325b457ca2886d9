#pragma once

// The control calls of `bulkhead template`. None names a session.

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/control/calls.h"
#include "protocol/control/template_listing.h"

namespace bulkhead::templates {

// Bakes what is missing of one template, or of all that the topology declares and every image
// that its agents name. It reports through control::Progress, and ends with its connection.
struct TemplateBuild {
  static constexpr wire::Operation kOp{.name = "template_build",
                                       .needs = wire::CallNeeds::kNothing};
  struct Answer {
    std::vector<TemplateListing> entries;  // One for each that was asked for.

    BH_FIELDS(entries)
  };

  control::TopologySource topology;
  std::optional<std::string> name;
  std::map<std::string, std::string> secrets;

  BH_FIELDS(topology, name, secrets)
};

struct TemplateList {
  static constexpr wire::Operation kOp{.name = "template_list", .needs = wire::CallNeeds::kNothing};
  struct Answer {
    std::vector<TemplateListing> entries;  // The most recently used first.
    uint64_t limit = 0;                    // The config file's template_cache.

    BH_FIELDS(entries, limit)
  };

  BH_FIELDS()
};

// Removes entries of the cache, and the templates that were baked on them. If a name matches
// nothing (kNotFound) or a session uses a match (kConflict), nothing is removed.
struct TemplateRemove {
  static constexpr wire::Operation kOp{.name = "template_rm", .needs = wire::CallNeeds::kNothing};
  struct Answer {
    std::vector<TemplateListing> removed;

    BH_FIELDS(removed)
  };

  std::vector<std::string> names;  // Each a name, or at least four digits from the start of a key.
  std::optional<bool> unused;      // Also all that no session uses.

  BH_FIELDS(names, unused)
};

using TemplateCalls = std::tuple<TemplateBuild, TemplateList, TemplateRemove>;

}  // namespace bulkhead::templates
