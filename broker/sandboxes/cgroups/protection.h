#pragma once

#include <optional>
#include <string>

namespace bulkhead::cgroups {

// How agents with no `limits` are kept from harming others on this machine, in words.
struct Protection {
  std::string means;
  std::optional<std::string> gap;  // Why a cgroup is lacking, and the fix.
};

}  // namespace bulkhead::cgroups
