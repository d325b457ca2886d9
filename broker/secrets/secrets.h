#pragma once

// Chooses, checks and stores a session's secrets. No error from here contains a secret's value.

#include <map>
#include <set>
#include <string>

#include "base/path.h"
#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::secrets {

// Values by name.
using Secrets = std::map<std::string, std::string>;

// Checks that each value is text that an environment variable can hold.
Result<void> CheckValues(const Secrets& secrets);

// Returns each secret that `topology` needs, from `given` or else from `stored`. The error
// (kInvalid) names all that are missing or given empty, or one whose value cannot stand where the
// topology puts it. The secrets named in `optional` are kept too, if they are there and not empty.
Result<Secrets> Merge(const topologies::Topology& topology, const Secrets& stored,
                      const Secrets& given, const std::set<std::string>& optional = {});

// Returns no secrets if there is no such file.
Result<Secrets> Load(const fs::path& file);

// Replaces the file, which has mode 0600 and is on disk on return. With no secrets it is removed.
Result<void> Save(const fs::path& file, const Secrets& secrets);

}  // namespace bulkhead::secrets
