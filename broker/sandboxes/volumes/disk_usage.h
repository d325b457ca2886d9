#pragma once

// Measures the space that a volume takes. It blocks, and may run on any thread.

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "base/time.h"

namespace bulkhead::cgroups {

// What to do with a folder whose mode shuts out its owner. Root reads it either way.
enum class ClosedFolders { kSkip, kOpenBriefly };

// The space that a volume takes, with the deleted files that `processes` hold open. The agent may
// be changing it meanwhile: no symlink is followed, and what vanishes is left out. A file counts
// once however many names it has. Fails with kTooLarge below kDeepestFolder.
Result<uint64_t> MeasureVolume(const fs::path& volume, const std::vector<pid_t>& processes,
                               ClosedFolders closed);

struct DiskFootprint {
  uint64_t bytes = 0;
  uint64_t files = 0;
};
struct VolumeSize {
  DiskFootprint all;
  DiskFootprint created;  // Nothing on a file system that keeps no times of birth.
};

// The same, and apart, the files that were created since a time.
Result<VolumeSize> MeasureVolume(const fs::path& volume, const std::vector<pid_t>& processes,
                                 ClosedFolders closed, std::optional<Instant> since);

}  // namespace bulkhead::cgroups
