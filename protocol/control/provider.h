#pragma once

// What a session records of the provider programs that its sandboxes come from.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/time.h"
#include "protocol/wire/fields.h"

namespace bulkhead::providers {

// A kind of sandbox with its options, as its program described it when the session was started. The
// session stores it, and so loads whatever has since become of the program or the config file.
struct Provider {
  std::string kind;
  std::string plugin;            // Its path. Empty for `bulkhead-provider`, wherever that now is.
  std::string options = "{}";    // In JSON.
  std::vector<std::string> env;  // The names of the variables that it is given.
  bool pauses = false;
  bool takes_images = false;
  Duration lifetime = std::chrono::minutes(10);  // Of a box that the broker no longer renews.
  Duration grace = std::chrono::seconds(30);     // For which a life may be cut off.
  Duration start_timeout = std::chrono::minutes(10);

  bool operator==(const Provider&) const = default;
  BH_FIELDS(kind, plugin, options, env, pauses, takes_images, lifetime, grace, start_timeout)
};

// By ProviderChoice::key.
using Providers = std::map<std::string, Provider>;

inline std::set<std::string> VariablesOf(const std::optional<Providers>& providers) {
  std::set<std::string> names;
  if (!providers) return names;
  for (const auto& [key, provider] : *providers)
    names.insert(provider.env.begin(), provider.env.end());
  return names;
}

}  // namespace bulkhead::providers
