#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/result.h"
#include "broker/sandboxes/cgroups/machine.h"

namespace bulkhead::cgroups {

// The systemd that serves this user: the system's for root, and else the user's own. Calls block.
class Systemd {
 public:
  struct Scope {
    std::string unit;
    std::string slice;
    std::map<std::string, uint64_t> limits;  // By property, such as MemoryMax.
  };

  // The error says what is missing, and how to get it.
  static Result<Systemd> Find(const Machine& machine);

  // Asks for a scope with those processes, whose cgroup is delegated to us. It returns before they
  // have moved. The scope lasts as long as any process is in it.
  Result<void> StartScope(const Scope& scope, const std::vector<pid_t>& pids) const;
  // Moves processes that we may not move, to a cgroup that is directly below the scope's.
  Result<void> Attach(const std::string& unit, const std::string& child,
                      const std::vector<pid_t>& pids) const;
  // Whether a service or scope has `Delegate=`. A user's systemd leaves no mark on such a cgroup.
  bool Delegates(const std::string& unit) const;

 private:
  Systemd(std::filesystem::path busctl, std::filesystem::path bus)
      : busctl_(std::move(busctl)), bus_(std::move(bus)) {}

  Result<void> Call(const std::vector<std::string>& call) const;
  // Returns what busctl printed.
  Result<std::string> Run(const std::string& verb, const std::vector<std::string>& words,
                          const std::string& what) const;

  std::filesystem::path busctl_;
  std::filesystem::path bus_;
};

}  // namespace bulkhead::cgroups
