#pragma once

// The settings that the broker gives to every back end.

#include <unistd.h>

#include <optional>

#include "base/limits.h"
#include "base/path.h"
#include "base/units.h"

namespace bulkhead::sandbox {

// Where to learn what this machine offers, and which broker asks.
struct Machine {
  fs::path proc = "/proc";  // For the files `mountinfo` and `cgroup` alone.
  fs::path run = "/run";    // Has systemd's buses.
  fs::path busctl = "/usr/bin/busctl";
  uid_t uid = geteuid();
  fs::path lingering = "/var/lib/systemd/linger";  // Has a file for each such user.
  fs::path home;                                   // $BULKHEAD_HOME.
  std::optional<pid_t> keeper;  // The process that restarts the broker, if there is one.
};

struct SandboxesOptions {
  fs::path home;       // $BULKHEAD_HOME, which no sandbox may see.
  fs::path agentlink;  // The static program; by default, beside this process's own.
  fs::path bwrap;      // By default, found on PATH.
  uid_t uid = 65533;   // Whom sandboxes run as when the broker is root.
  gid_t gid = 65533;
  uint64_t tmp_size = 1 * kGiB;
  uint64_t shm_size = 256 * kMiB;
  size_t max_frame = Limits().frame();  // The largest frame that an agent may send.
  Machine machine;                      // Its `home` is filled in.
};

}  // namespace bulkhead::sandbox
