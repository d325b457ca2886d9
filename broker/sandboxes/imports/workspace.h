#pragma once

// Takes the snapshot of a host folder that an agent's `workspace` starts from.

#include <stop_token>
#include <string>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"
#include "topologies/model.h"

namespace bulkhead::imports {

// 64 hex digits that change when the snapshot would. It goes by names, sizes and times.
Result<std::string> WorkspaceKey(const topologies::Workspace& workspace, const fs::path& home,
                                 const std::stop_token& stop = {});

// Whether the snapshot would have `file`, a path on the host without symlinks.
Result<bool> WorkspaceHas(const topologies::Workspace& workspace, const fs::path& home,
                          const fs::path& file);

// Copies the folder to `job.into` with its git history, less what git ignores and `exclude`
// names, plus what `include` names. The repositories in the copy stand alone, and their
// configuration has no credentials. If `earlier` is another snapshot, the two share unchanged
// files.
Result<void> SnapshotWorkspace(const topologies::Workspace& workspace, const ImportJob& job,
                               const fs::path& earlier = {});

}  // namespace bulkhead::imports
