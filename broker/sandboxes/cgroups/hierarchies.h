#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "broker/sandboxes/cgroups/cgroup.h"

namespace bulkhead::cgroups {

// Stands for cgroups v2 where a v1 controller is named.
inline constexpr const char* kUnified = "";

// The cgroup file systems that are mounted.
class Hierarchies {
 public:
  explicit Hierarchies(std::filesystem::path proc);

  // The highest cgroup that is visible.
  std::optional<Cgroup> Top(const std::string& controller) const;
  // The cgroup that a process is in.
  std::optional<Cgroup> Locate(const std::string& controller, pid_t pid) const;
  std::optional<Cgroup> Own(const std::string& controller) const;
  // Those whose limits hold for this process, the innermost first. They are of v2 unless v1 has
  // the controller.
  std::vector<Cgroup> OwnAndAbove(const std::string& controller) const;

 private:
  struct Mount {
    std::filesystem::path at;
    std::filesystem::path root;  // The cgroup that is there.
  };

  std::optional<Cgroup> Find(const std::string& controller, const std::string& process) const;

  std::filesystem::path proc_;
  std::map<std::string, Mount> mounts_;
};

}  // namespace bulkhead::cgroups
