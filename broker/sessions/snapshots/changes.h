#pragma once

// Finds what an agent has changed in its workspace, for `bulkhead diff`.

#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::snapshots {

// Compares two stacks of layers, each with the uppermost first. It blocks.
Result<std::vector<FileChange>> FindChanges(const std::vector<fs::path>& before,
                                            const std::vector<fs::path>& after, const Diff& diff);

}  // namespace bulkhead::snapshots
