#pragma once

// The example in topologies/examples/coding, which `init --agent` writes.

#include <string_view>
#include <vector>

#include "base/result.h"

namespace bulkhead::cli {

struct CodingTeam {
  struct Companion {
    std::string_view name;
    std::string_view text;
  };

  // `program` is claude, codex or gemini.
  static Result<CodingTeam> Of(std::string_view program);

  std::string_view topology;
  std::vector<Companion> companions;  // The files that go beside it.
};

}  // namespace bulkhead::cli
