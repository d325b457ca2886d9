#pragma once

#include <unistd.h>

#include <filesystem>
#include <optional>

namespace bulkhead::cgroups {

// Where to learn what this machine offers, and which broker asks.
struct Machine {
  std::filesystem::path proc = "/proc";  // For the files `mountinfo` and `cgroup` alone.
  std::filesystem::path run = "/run";    // Has systemd's buses.
  std::filesystem::path busctl = "/usr/bin/busctl";
  uid_t uid = geteuid();
  std::filesystem::path lingering = "/var/lib/systemd/linger";  // Has a file for each such user.
  std::filesystem::path home;                                   // $BULKHEAD_HOME.
  std::optional<pid_t> keeper;
};

}  // namespace bulkhead::cgroups
