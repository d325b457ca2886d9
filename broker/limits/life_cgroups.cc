#include "broker/limits/life_cgroups.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::limits {
namespace {

// The warden, bubblewrap and the supervisor come on top of what the agent is given.
constexpr uint64_t kOwnMemory = 4 * kMiB;
uint64_t OwnProcesses(const topologies::Agent& agent) {
  return agent.sandbox == topologies::SandboxKind::kLocal ? 2 : 3;
}

// The most that the kernel takes.
constexpr uint64_t kMostProcesses = uint64_t{1} << 22;
constexpr uint64_t kMostMemory = uint64_t{1} << 62;
constexpr double kMostCpus = 1e6;

// Swap would turn the limit into a slowdown.
Result<void> LimitMemory(const Cgroup& cgroup, uint64_t limit) {
  const std::string bytes = std::to_string(std::min(limit, kMostMemory) + kOwnMemory);
  if (cgroup.v2) {
    BH_TRY(cgroup.Set("memory.max", bytes));
    return cgroup.Has("memory.swap.max") ? cgroup.Set("memory.swap.max", "0") : Result<void>();
  }
  BH_TRY(cgroup.Set("memory.limit_in_bytes", bytes));
  // It is inherited, and would leave the agent hanging at the limit.
  if (cgroup.Number("memory.oom_control", "oom_kill_disable") == 1) {
    BH_TRY(cgroup.Set("memory.oom_control", "0"));
  }
  const char* with_swap = "memory.memsw.limit_in_bytes";
  return cgroup.Has(with_swap) ? cgroup.Set(with_swap, bytes)
                               : cgroup.Set("memory.swappiness", "0");
}

// Whether a cgroup above already allows no more, in which case v1 refuses the quota.
bool IsCappedAbove(const Cgroup& cgroup, double cpus) {
  for (Cgroup above = cgroup.Child(".."); above.Has("cpu.cfs_period_us");
       above = above.Child("..")) {
    const auto quota = static_cast<int64_t>(above.Number("cpu.cfs_quota_us").value_or(0));
    const auto period = static_cast<double>(above.Number("cpu.cfs_period_us").value_or(0));
    if (quota > 0 && static_cast<double>(quota) <= cpus * period) return true;
  }
  return false;
}

Result<void> LimitCpus(const Cgroup& cgroup, double cpus) {
  // In microseconds. The kernel takes no quota under a millisecond, and no period over a second.
  const int period = cpus < 0.01 ? 1'000'000 : 100'000;
  const int64_t quota = std::max<int64_t>(std::llround(std::min(cpus, kMostCpus) * period), 1000);
  if (cgroup.v2) return cgroup.Set("cpu.max", Format("{} {}", quota, period));
  if (IsCappedAbove(cgroup, cpus)) return {};
  BH_TRY(cgroup.Set("cpu.cfs_period_us", std::to_string(period)));
  return cgroup.Set("cpu.cfs_quota_us", std::to_string(quota));
}

// A kill alone may be for the machine's memory, or for a limit further up.
bool RanOutOfMemory(const Cgroup& cgroup) {
  if (cgroup.v2) {
    return cgroup.Number("memory.events", "oom_kill") > 0 &&
           cgroup.Number("memory.events", "oom") > 0;
  }
  // Newer kernels count no failures against the limit with swap, so the peak must tell.
  const uint64_t limit = cgroup.Number("memory.limit_in_bytes").value_or(0);
  return cgroup.Number("memory.oom_control", "oom_kill") > 0 &&
         cgroup.Number("memory.max_usage_in_bytes").value_or(0) + kOwnMemory >= limit;
}

}  // namespace

Result<LifeCgroups> LifeCgroups::Place(Controllers& controllers,
                                       const topologies::Resources& limits, const std::string& name,
                                       pid_t warden) {
  LifeCgroups cgroups;
  const auto place = [&](std::optional<Cgroup>& cgroup, const char* controller) -> Result<void> {
    BH_ASSIGN(const Cgroup parent, controllers.ParentFor(controller, warden));
    cgroup = parent.Child(name);
    if (parent.v2) cgroups.meter = cgroup;
    return {};
  };
  if (limits.memory) BH_TRY(place(cgroups.memory, "memory"));
  if (limits.cpus) BH_TRY(place(cgroups.cpu, "cpu"));
  if (limits.processes) BH_TRY(place(cgroups.pids, "pids"));
  if (cgroups.meter) return cgroups;
  if (const auto parent = controllers.PlainParentFor("cpuacct", warden)) {
    cgroups.meter = parent->Child(name);
  }
  return cgroups;
}

Result<void> LifeCgroups::Make(const topologies::Agent& agent, pid_t warden) {
  std::set<std::string> joined;
  const auto join = [&](const Cgroup& cgroup) -> Result<void> {
    if (!joined.insert(cgroup.path).second) return {};
    BH_TRY(cgroup.Create());
    return cgroup.Admit(warden);
  };
  if (memory && agent.limits.memory) {
    BH_TRY(join(*memory));
    BH_TRY(LimitMemory(*memory, *agent.limits.memory));
  }
  if (cpu && agent.limits.cpus) {
    BH_TRY(join(*cpu));
    BH_TRY(LimitCpus(*cpu, *agent.limits.cpus));
  }
  if (pids && agent.limits.processes) {
    BH_TRY(join(*pids));
    const uint64_t most = std::min(*agent.limits.processes + OwnProcesses(agent), kMostProcesses);
    BH_TRY(pids->Set("pids.max", std::to_string(most)));
  }
  if (meter && !join(*meter)) {
    static_cast<void>(meter->Remove());
    meter.reset();
  }
  return {};
}

Result<void> LifeCgroups::Remove() const {
  Result<void> result;
  for (const std::optional<Cgroup>& cgroup : {pids, memory, cpu, meter}) {
    if (!cgroup) continue;
    if (Result<void> removed = cgroup->Remove(); !removed) result = std::move(removed);
  }
  return result;
}

std::optional<sandbox::Cause> LifeCgroups::Hit() const {
  if (memory && RanOutOfMemory(*memory)) return sandbox::Cause::kMemory;
  if (pids && pids->Number("pids.events", "max") > 0) return sandbox::Cause::kProcesses;
  return std::nullopt;
}

std::optional<double> LifeCgroups::CpuSeconds() const {
  if (!meter) return std::nullopt;
  const std::optional<uint64_t> used =
      meter->v2 ? meter->Number("cpu.stat", "usage_usec") : meter->Number("cpuacct.usage");
  if (!used) return std::nullopt;
  return static_cast<double>(*used) / (meter->v2 ? 1e6 : 1e9);
}

std::optional<uint64_t> LifeCgroups::MemoryInUse() const {
  if (!memory) return std::nullopt;
  const std::optional<uint64_t> charged =
      memory->Number(memory->v2 ? "memory.current" : "memory.usage_in_bytes");
  if (!charged) return std::nullopt;
  return *charged - std::min(*charged, memory->Number("memory.stat", "inactive_file").value_or(0));
}

}  // namespace bulkhead::limits
