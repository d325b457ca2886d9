#include "broker/sandboxes/cgroups/capacity.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

uint64_t KernelSetting(const char* name) {
  const Result<std::string> text = ReadFile(Format("/proc/sys/kernel/{}", name), 64);
  return text ? std::strtoull(text->c_str(), nullptr, 10) : UINT64_MAX;
}

// An eighth within those bounds, and never more than half.
uint64_t ReserveOf(uint64_t total, uint64_t least, uint64_t most) {
  return std::min(std::clamp(total / 8, least, most), total / 2);
}

}  // namespace

Capacity Capacity::Measure(const Hierarchies& hierarchies) {
  rlimit user{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NPROC, &user);
  Capacity capacity{
      MeasureHostMemory().total,
      std::min<uint64_t>({KernelSetting("pid_max"), KernelSetting("threads-max"), user.rlim_cur})};
  for (const Cgroup& cgroup : hierarchies.OwnAndAbove("memory")) {
    capacity.memory = std::min(capacity.memory, MemoryLimitOf(cgroup).value_or(UINT64_MAX));
  }
  for (const Cgroup& cgroup : hierarchies.OwnAndAbove("pids")) {
    capacity.processes =
        std::min(capacity.processes, cgroup.Number("pids.max").value_or(UINT64_MAX));
  }
  return capacity;
}

uint64_t Capacity::shared_memory() const {
  return memory - ReserveOf(memory, 256 * kMiB, 4 * kGiB);
}

uint64_t Capacity::shared_processes() const { return processes - ReserveOf(processes, 128, 4096); }

// A quarter, so that three fork storms at once leave room. On a small machine it is up to half.
uint64_t Capacity::processes_of_a_life() const {
  const uint64_t shared = shared_processes();
  return std::min(std::clamp<uint64_t>(shared / 4, 1024, 16'384), shared / 2);
}

HostMemory MeasureHostMemory() {
  struct sysinfo system {};
  sysinfo(&system);
  HostMemory memory{system.totalram * system.mem_unit, system.freeswap * system.mem_unit};
  constexpr std::string_view kKey = "MemAvailable:";
  const Result<std::string> text = ReadFile("/proc/meminfo", kMiB);
  if (const size_t at = text ? text->find(kKey) : std::string::npos; at != std::string::npos) {
    memory.available = std::strtoull(text->c_str() + at + kKey.size(), nullptr, 10) * kKiB;
  }
  return memory;
}

std::optional<uint64_t> MemoryHeldIn(const Cgroup& cgroup) {
  const std::string counters = cgroup.Text("memory.stat");
  const std::optional<uint64_t> anonymous = NumberIn(counters, cgroup.v2 ? "anon" : "total_rss");
  if (!anonymous) return std::nullopt;
  const auto counter = [&](const char* key) { return NumberIn(counters, key).value_or(0); };
  if (!cgroup.v2) return *anonymous + counter("total_shmem");
  // The slab has the inodes of tmpfs files.
  return *anonymous + counter("shmem") + counter("slab_unreclaimable") + counter("pagetables");
}

std::optional<uint64_t> MemoryLimitOf(const Cgroup& cgroup) {
  return cgroup.Number(cgroup.v2 ? "memory.max" : "memory.limit_in_bytes");
}

}  // namespace bulkhead::cgroups
