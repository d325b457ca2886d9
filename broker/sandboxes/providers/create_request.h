#pragma once

// What a provider is asked to create, and what it answers.

#include <string>

#include "base/path.h"
#include "broker/sandboxes/backend/spec.h"
#include "broker/sandboxes/providers/program.h"
#include "protocol/wire/fields.h"

namespace bulkhead::providers {

// Where things are in a box.
struct BoxPaths {
  std::string programs;
  std::string run;
  std::string workspace;
  std::string home;
  Variables env;  // Its image's.

  BH_FIELDS(programs, run, workspace, home, env)
};

// The fields of `create` that describe the life. An `image` stands in for the spec's root. It
// blocks.
Result<VerbFields> OrderFor(const sandbox::LifeSpec& spec, const std::string& image,
                            const fs::path& agentlink);

// No answer at all is kDead, as when the provider died before it could give one.
Result<BoxPaths> ReadInside(const std::string& printed);

}  // namespace bulkhead::providers
