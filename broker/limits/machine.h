#pragma once

#include <unistd.h>

#include <filesystem>

namespace bulkhead::limits {

// Where to learn what this machine offers.
struct Machine {
  std::filesystem::path proc = "/proc";  // For the files `mountinfo` and `cgroup` alone.
  std::filesystem::path run = "/run";    // Has systemd's buses.
  std::filesystem::path busctl = "/usr/bin/busctl";
  uid_t uid = geteuid();
};

}  // namespace bulkhead::limits
