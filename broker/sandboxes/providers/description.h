#pragma once

// What a provider's program says of itself.

#include <map>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/providers/program.h"
#include "topologies/providers.h"

namespace bulkhead::providers {

enum class OptionType { kString, kNumber, kBoolean, kList, kDuration, kPath };
BH_ENUM_NAMES(OptionType, "string", "number", "boolean", "list", "duration", "path")

struct Option {
  // The value as the provider is sent it, or nothing once a mistake has been reported. A path is
  // relative to `file`.
  std::optional<wire::Body> Read(const topologies::Value& value,
                                 const topologies::Source& file) const;

  OptionType type = OptionType::kString;
  std::string help;
  std::vector<wire::Body> choices;
  bool required = false;

  BH_FIELDS(type, help, choices, required)
};

struct Description {
  std::map<std::string, Option> options;
  std::vector<std::string> env;
  topologies::Abilities can;
};

// Runs the program, and blocks. `programs` is the folder of ours.
Result<Description> Describe(const Provider& provider, const fs::path& programs);

// Those of this process's variables that are named, with PATH and HOME.
Variables OwnVariables(std::vector<std::string> names = {});

}  // namespace bulkhead::providers
