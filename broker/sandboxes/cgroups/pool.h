#pragma once

// The default protection: what all sandboxes together may have of this machine, and the cgroups
// that hold them to it. Everything here may run on any thread, and blocks unless it is const.

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "broker/sandboxes/cgroups/cgroup.h"
#include "broker/sandboxes/cgroups/controllers.h"

namespace bulkhead::cgroups {

// What the broker and its sandboxes can have: the machine's, or less if the broker is limited. The
// default protection divides it.
struct Capacity {
  static Capacity Measure(const Hierarchies& hierarchies);

  // What all sandboxes may have together. The rest is left to the host and the broker.
  uint64_t shared_memory() const;
  uint64_t shared_processes() const;
  uint64_t processes_of_a_life() const;

  uint64_t memory = 0;
  uint64_t processes = 0;  // Threads count too.
};

struct HostMemory {
  uint64_t total = 0;
  uint64_t free_swap = 0;
  std::optional<uint64_t> available;  // Nothing while it cannot be read, as with no descriptors.
};

HostMemory MeasureHostMemory();

// The memory of a cgroup's processes and tmpfs files, which only a kill or swap can free.
std::optional<uint64_t> MemoryHeldIn(const Cgroup& cgroup);
std::optional<uint64_t> MemoryLimitOf(const Cgroup& cgroup);

// How agents with no `limits` are kept from harming others on this machine, in words.
struct Protection {
  std::string means;
  std::optional<std::string> gap;  // Why a cgroup is lacking, and the fix.
};

// The cgroup, in each hierarchy, that holds the cgroups of all of one home's lives. Its limits
// leave room for the host and the broker. It is below the broker's own cgroup or scope, whose
// limits so go on holding, and it exists only while it is kept or has a life in it.
class Pool {
 public:
  // The constructor changes nothing.
  explicit Pool(const sandbox::Machine& machine);

  const Controllers& controllers() const { return controllers_; }

  // Finds out, once, which cgroups the default protection can have. The broker may move to a scope.
  const Capacity& Prepare();
  // Gives nothing until Prepare is done.
  std::optional<Protection> protection() const;

  bool IsShortOfProcesses() const;

  // The pool that has a controller. It makes nothing.
  Result<Cgroup> For(const std::string& controller, Need need);
  // Makes a cgroup, and first the pool if it is in one.
  Result<void> Make(const Cgroup& cgroup);
  // Removes a cgroup, and then its pool if that is empty. Either may be an earlier broker's.
  Result<void> Remove(const Cgroup& cgroup);
  // While it is kept, the pool outlasts its last life, so that the next start need not make it.
  void Keep(bool keep);

 private:
  Result<void> MakePool(const Cgroup& pool);
  Result<Cgroup> TryForDefault(const std::string& controller);

  Controllers controllers_;
  const std::string name_;
  std::once_flag prepared_;
  Capacity capacity_;
  std::map<std::string, Error> refusals_;  // Of the default protection, by controller.

  std::mutex mutex_;
  std::atomic<bool> is_kept_ = false;
  std::set<std::string> made_;  // Pools that have their limits.
  mutable std::mutex protection_mutex_;
  std::optional<Protection> protection_;
  std::optional<Cgroup> pids_;  // Set with `protection_`.
};

}  // namespace bulkhead::cgroups
