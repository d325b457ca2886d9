#pragma once

// A three-way merge of whole files: between the `files` that a volume was given, those that the
// host has now, and what the agent has made of them. It only reads, and it blocks.

#include <optional>
#include <string>
#include <vector>

#include "agentlink/supervisor/setup.h"
#include "base/path.h"
#include "base/result.h"

namespace bulkhead::sandbox {

// Layers are listed with the uppermost first, and none of the folders need exist.
struct MergeInputs {
  // The seed that the volume got, and then any whose copying was begun and never confirmed.
  std::vector<fs::path> old_seeds;
  fs::path new_seed;
  std::vector<fs::path> under_seed;  // The layers of its `workspace` and template.
  std::vector<fs::path> workspace;   // All the layers of what the agent sees.
};

struct MergePlan {
  struct Copy {
    fs::path to;                   // From the top of the workspace.
    std::optional<fs::path> from;  // A file or a symlink; nothing for a folder.
  };

  supervisor::SeedSteps steps;
  std::vector<Copy> copies;            // A folder comes before its contents.
  std::vector<std::string> conflicts;  // A printable sentence for each path that both changed.
};

Result<MergePlan> PlanMerge(const MergeInputs& inputs);

}  // namespace bulkhead::sandbox
