#pragma once

// A session's secrets. No error from here contains the value of one.

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::secrets {

// Values by name.
using Secrets = std::map<std::string, std::string>;

// Each must be text that a variable can hold.
Result<void> CheckValues(const Secrets& secrets);

// What a session of `topology` keeps: each secret that it needs, as `given` or else as `stored`.
// The error (kInvalid) names all that are missing or given empty, and how to give them, or one
// whose value cannot stand where the topology puts it. Those that are `optional` are kept too, if
// they are there and not empty.
Result<Secrets> Merge(const topologies::Topology& topology, const Secrets& stored,
                      const Secrets& given, const std::set<std::string>& optional = {});

// None, if there is no such file.
Result<Secrets> Load(const std::filesystem::path& file);

// Replaces the file, which has mode 0600 and is on disk on return. With no secrets it is removed.
Result<void> Save(const std::filesystem::path& file, const Secrets& secrets);

}  // namespace bulkhead::secrets
