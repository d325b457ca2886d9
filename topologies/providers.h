#pragma once

// What the reader asks about the providers that a topology names. Only the program that serves a
// kind knows its options and abilities, and a stored topology must read without it.

#include <optional>
#include <string>
#include <vector>

#include "topologies/model.h"
#include "topologies/reader.h"
#include "topologies/values.h"

namespace bulkhead::topologies {

struct Abilities {
  bool pause = false;
  bool mounts = false;
  std::vector<std::string> limits;  // The keys of `limits` that it can enforce.
  bool images = false;              // It takes a registry's image by name.
  bool layers = false;              // It takes a whole root as folders of this host.
  bool host = false;                // An agent needs no `template`.
  bool root = false;                // `user: root`
  bool whole_cpus = false;
  uint64_t least_memory = 0;  // The smallest limits that it can keep, in bytes.
  uint64_t least_disk = 0;
};

class AbilitySource {
 public:
  virtual ~AbilitySource() = default;

  // Returns what the provider can do. `written` is the choice in the file, and has the options if
  // it is a map. If anything is wrong, reports that on `written` and returns nothing.
  virtual std::optional<Abilities> Consult(const ProviderChoice& choice, const Value& written,
                                           const Source& source) = 0;
};

}  // namespace bulkhead::topologies
