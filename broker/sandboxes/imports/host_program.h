#pragma once

// Runs a program of the host's that an import needs, such as git or skopeo.

#include <functional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead::imports {

struct HostProgram {
  std::vector<std::string> argv;  // The first is looked for on the broker's PATH.
  std::vector<std::string> env;   // The whole environment, as NAME=VALUE.
  fs::path folder = "/";
};

// Returns what it wrote to stdout; if it fails, the error has the end of its stderr. `meanwhile`
// is called a few times a second, and its failure kills the program.
Result<std::string> Run(const HostProgram& program, const std::function<Result<void>()>& meanwhile);

}  // namespace bulkhead::imports
