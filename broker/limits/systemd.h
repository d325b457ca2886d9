#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "broker/limits/machine.h"

namespace bulkhead::limits {

// The systemd that serves this user: the system's for root, and else the user's own. Calls block.
class Systemd {
 public:
  static std::optional<Systemd> Find(const Machine& machine);

  // Asks for a scope with this process, whose cgroup is delegated to us. It returns before that
  // has moved. The scope lasts as long as any process is in it.
  Result<void> StartScope(const std::string& unit, pid_t pid) const;
  // Moves a process that we may not move, to a cgroup that is directly below the scope's.
  Result<void> Attach(const std::string& unit, const std::string& child, pid_t pid) const;

 private:
  Systemd(std::filesystem::path busctl, std::filesystem::path bus)
      : busctl_(std::move(busctl)), bus_(std::move(bus)) {}

  Result<void> Call(const std::vector<std::string>& call) const;

  std::filesystem::path busctl_;
  std::filesystem::path bus_;
};

}  // namespace bulkhead::limits
