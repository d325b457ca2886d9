#include "broker/sandboxes/cgroups/life_cgroups.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cgroups {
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

// Most kernels also count a fork that a limit further up refused, so the peak must tell.
bool RanOutOfProcesses(const Cgroup& cgroup) {
  return cgroup.Number("pids.events", "max") > 0 &&
         cgroup.Number("pids.peak").value_or(UINT64_MAX) >= cgroup.Number("pids.max");
}

// A cgroup that counts CPU time and limits nothing.
std::optional<Cgroup> PlaceMeter(const Controllers& controllers, const std::optional<Cgroup>& cpu,
                                 const std::string& name) {
  const std::optional<Cgroup> parent = controllers.PlainParentFor("cpuacct", getpid());
  if (!parent) return std::nullopt;
  // The two controllers are often one hierarchy, in which a process has one cgroup.
  return cpu && cpu->Parent().Parent().path == parent->path ? *cpu : parent->Child(name);
}

}  // namespace

Result<LifeCgroups> LifeCgroups::Place(Pool& pool, const topologies::Agent& agent,
                                       const std::string& name) {
  const topologies::Resources& limits = agent.limits;
  const bool has_limits = limits.memory || limits.cpus || limits.processes;
  LifeCgroups cgroups;
  const auto place = [&](std::optional<Cgroup>& cgroup, const char* controller,
                         bool is_declared) -> Result<void> {
    const Result<Cgroup> parent =
        pool.For(controller, is_declared ? Need::kDeclared : Need::kDefault);
    if (!parent) return is_declared ? Result<void>(parent.error()) : Result<void>();
    cgroup = parent->Child(name);
    if (parent->v2) cgroups.meter = cgroup;
    return {};
  };
  BH_TRY(place(cgroups.memory, "memory", limits.memory.has_value()));
  BH_TRY(place(cgroups.cpu, "cpu", limits.cpus.has_value()));
  BH_TRY(place(cgroups.pids, "pids", limits.processes.has_value()));
  if (!cgroups.meter && (has_limits || agent.idle || agent.budget.cpu)) {
    cgroups.meter = PlaceMeter(pool.controllers(), cgroups.cpu, name);
  }
  return cgroups;
}

Result<std::vector<std::string>> LifeCgroups::Make(Pool& pool, const topologies::Agent& agent) {
  const topologies::Resources& limits = agent.limits;
  std::vector<std::string> folders;
  const auto make = [&](const std::optional<Cgroup>& cgroup) -> Result<void> {
    if (!cgroup || std::ranges::count(folders, cgroup->path) > 0) return {};
    BH_TRY(pool.Make(*cgroup));
    folders.push_back(cgroup->path);
    return {};
  };
  BH_TRY(make(memory));
  BH_TRY(make(cpu));
  BH_TRY(make(pids));
  if (!make(meter)) meter.reset();
  if (memory && limits.memory) BH_TRY(LimitMemory(*memory, *limits.memory));
  if (cpu && limits.cpus) BH_TRY(LimitCpus(*cpu, *limits.cpus));
  if (pids) {
    const uint64_t most = limits.processes ? *limits.processes + OwnProcesses(agent)
                                           : pool.Prepare().processes_of_a_life();
    BH_TRY(pids->Set("pids.max", std::to_string(std::min(most, kMostProcesses))));
  }
  return folders;
}

Result<void> LifeCgroups::Remove(Pool& pool) const {
  Result<void> result;
  for (const std::optional<Cgroup>& cgroup : {pids, memory, cpu, meter}) {
    if (!cgroup) continue;
    if (Result<void> removed = pool.Remove(*cgroup); !removed) result = std::move(removed);
  }
  return result;
}

std::optional<sandbox::Cause> LifeCgroups::Hit() const {
  if (memory && RanOutOfMemory(*memory)) return sandbox::Cause::kMemory;
  if (pids && RanOutOfProcesses(*pids)) return sandbox::Cause::kProcesses;
  return std::nullopt;
}

std::optional<std::string> LifeCgroups::OomKiller() const {
  if (!memory) return std::nullopt;
  if (getxattr(memory->path.c_str(), "user.oomd_ooms", nullptr, 0) > 0) return "systemd-oomd";
  if (memory->Number(memory->v2 ? "memory.events" : "memory.oom_control", "oom_kill") > 0) {
    return "the kernel";
  }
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

}  // namespace bulkhead::cgroups
