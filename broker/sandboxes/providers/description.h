#pragma once

// What a provider's program says of itself.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "broker/sandboxes/providers/program.h"
#include "topologies/providers.h"

namespace bulkhead::providers {

struct Option {
  enum class Type { kString, kNumber, kBoolean, kList, kDuration, kPath };

  // As JSON. Nothing, once it has reported what is wrong. A path is relative to `file`.
  std::optional<std::string> Read(const topologies::Value& value,
                                  const topologies::Source& file) const;

  Type type = Type::kString;
  std::string help;
  std::vector<std::string> choices;
  bool required = false;
};

struct Description {
  std::map<std::string, Option> options;
  std::vector<std::string> env;
  topologies::Abilities can;
};

// Runs the program, and blocks. `programs` is the folder of ours.
Result<Description> Describe(const Provider& provider, const std::filesystem::path& programs);

// Those of this process's variables that are named, with PATH and HOME.
Variables OwnVariables(std::vector<std::string> names = {});

}  // namespace bulkhead::providers
