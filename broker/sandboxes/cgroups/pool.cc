#include "broker/sandboxes/cgroups/pool.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "broker/sandboxes/cgroups/process_tree.h"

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

constexpr std::string_view kPoolPrefix = "bulkhead-sandboxes-";
constexpr std::array<const char*, 3> kPoolControllers = {"cpu", "memory", "pids"};

Result<void> LimitSharedMemory(const Cgroup& pool, uint64_t bytes) {
  if (pool.v2) return pool.Set("memory.max", std::to_string(bytes));
  // Both are inherited. The first would hide the lives from the limit, and the second would leave
  // every agent hanging at it.
  if (pool.Number("memory.use_hierarchy") == 0) BH_TRY(pool.Set("memory.use_hierarchy", "1"));
  if (pool.Number("memory.oom_control", "oom_kill_disable") == 1) {
    BH_TRY(pool.Set("memory.oom_control", "0"));
  }
  return pool.Set("memory.limit_in_bytes", std::to_string(bytes));
}

std::string DescribeMeans(const Capacity& capacity, const std::map<std::string, Cgroup>& pools) {
  const auto kind = [&](const char* controller) {
    return Format("cgroups v{}", pools.at(controller).v2 ? 2 : 1);
  };
  const std::string cpu =
      pools.contains("cpu") ? "even CPU shares by " + kind("cpu") : "a lower CPU priority";
  const std::string memory = pools.contains("memory")
                                 ? Format("{} of memory for all by {}",
                                          FormatSize(capacity.shared_memory()), kind("memory"))
                                 : "memory only watched";
  return Format("{}; {} processes each by {}; {}; the disk watched", cpu,
                capacity.processes_of_a_life(),
                pools.contains("pids") ? kind("pids") : "RLIMIT_NPROC (from Linux 5.14)", memory);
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

Pool::Pool(const sandbox::Machine& machine)
    : controllers_(machine), name_(std::string(kPoolPrefix) + ShortDigest(machine.home.native())) {}

const Capacity& Pool::Prepare() {
  std::call_once(prepared_, [this] {
    // First, since a scope has other cgroups above it.
    static_cast<void>(controllers_.ParentFor("memory", Need::kDefault));
    capacity_ = Capacity::Measure(controllers_.hierarchies());
    Protection protection;
    std::map<std::string, Cgroup> pools;
    for (const char* controller : kPoolControllers) {
      if (const Result<Cgroup> pool = TryForDefault(controller)) {
        pools.emplace(controller, *pool);
      } else {
        refusals_.emplace(controller, pool.error());
        protection.gap = pool.error().message;
      }
    }
    protection.means = DescribeMeans(capacity_, pools);
    const std::scoped_lock lock(protection_mutex_);
    protection_ = std::move(protection);
    if (pools.contains("pids")) pids_ = pools.at("pids");
  });
  return capacity_;
}

// A cgroup file system may be open to us and still refuse, which must not fail every start.
Result<Cgroup> Pool::TryForDefault(const std::string& controller) {
  BH_ASSIGN(const Cgroup parent, controllers_.ParentFor(controller, Need::kDefault));
  Cgroup pool = parent.Child(name_);
  const std::scoped_lock lock(mutex_);
  const Result<void> made = MakePool(pool);
  if (rmdir(pool.path.c_str()) == 0) made_.erase(pool.path);
  BH_TRY(made);
  return pool;
}

std::optional<Protection> Pool::protection() const {
  const std::scoped_lock lock(protection_mutex_);
  return protection_;
}

bool Pool::IsShortOfProcesses() const {
  constexpr uint64_t kFreedByAFailure = 12;  // More than a failed command gives back by ending.
  const std::scoped_lock lock(protection_mutex_);
  if (!protection_) return false;
  const uint64_t shared = capacity_.shared_processes();
  const uint64_t most = shared - std::min(shared / 2, kFreedByAFailure);
  return pids_ ? pids_->Number("pids.current") > most : SandboxUserHasMoreThan(most);
}

Result<Cgroup> Pool::For(const std::string& controller, Need need) {
  Prepare();
  const auto refusal = refusals_.find(controller);
  if (need == Need::kDefault && refusal != refusals_.end()) return refusal->second;
  BH_ASSIGN(const Cgroup parent, controllers_.ParentFor(controller, need));
  return parent.Child(name_);
}

Result<void> Pool::MakePool(const Cgroup& pool) {
  if (made_.contains(pool.path) && pool.Has(".")) return {};
  BH_TRY(pool.Create());
  std::vector<std::string> present;
  for (const char* controller : kPoolControllers) {
    if (controllers_.IsIn(controller, pool.Parent())) present.emplace_back(controller);
  }
  for (const std::string& controller : present) {
    if (controller == "memory") BH_TRY(LimitSharedMemory(pool, capacity_.shared_memory()));
    if (controller == "pids") {
      BH_TRY(pool.Set("pids.max", std::to_string(capacity_.shared_processes())));
    }
  }
  if (pool.v2) BH_TRY(pool.PassDown(present));
  made_.insert(pool.path);
  return {};
}

Result<void> Pool::Make(const Cgroup& cgroup) {
  const std::scoped_lock lock(mutex_);
  if (cgroup.Parent().name() == name_) BH_TRY(MakePool(cgroup.Parent()));
  return cgroup.Create();
}

Result<void> Pool::Remove(const Cgroup& cgroup) {
  BH_TRY(cgroup.Remove());
  const Cgroup pool = cgroup.Parent();
  const std::scoped_lock lock(mutex_);
  // The kernel refuses while another life is in it.
  if (!is_kept_ && pool.name().starts_with(kPoolPrefix) && rmdir(pool.path.c_str()) == 0) {
    made_.erase(pool.path);
  }
  return {};
}

void Pool::Keep(bool keep) {
  if (is_kept_.exchange(keep) == keep || keep) return;
  const std::scoped_lock lock(mutex_);
  std::erase_if(made_, [](const auto& pool) { return rmdir(pool.c_str()) == 0; });
}

}  // namespace bulkhead::cgroups
