#pragma once

// The settings that the broker gives to every back end.

#include <sys/types.h>

#include <filesystem>

#include "base/units.h"

namespace bulkhead::sandbox {

struct SandboxesOptions {
  std::filesystem::path home;       // $BULKHEAD_HOME, which no sandbox may see.
  std::filesystem::path agentlink;  // The static program; by default, beside this process's own.
  std::filesystem::path bwrap;      // By default, found on PATH.
  uid_t uid = 65533;                // Whom sandboxes run as when the broker is root.
  gid_t gid = 65533;
  uint64_t tmp_size = 1 * kGiB;
  uint64_t shm_size = 256 * kMiB;
};

}  // namespace bulkhead::sandbox
