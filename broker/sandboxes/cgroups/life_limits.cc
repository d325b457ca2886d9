#include "broker/sandboxes/cgroups/life_limits.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/cgroups/process_tree.h"
#include "protocol/wire/codec.h"

namespace bulkhead::cgroups {
namespace {

void LowerSoftLimit(pid_t pid, decltype(RLIMIT_FSIZE) resource, uint64_t value) {
  rlimit limit{};
  if (prlimit(pid, resource, nullptr, &limit) != 0 || limit.rlim_cur <= value) return;
  limit.rlim_cur = value;
  prlimit(pid, resource, &limit, nullptr);
}

using sandbox::Cause;
using sandbox::Ending;

// What a sandbox may add to a volume that is over its limit, as a shell does with its history.
constexpr uint64_t kDiskSlack = kMiB;

std::string NewCgroupName() { return "bulkhead-" + RandomHex(8); }

// Without a cpu cgroup, this much lower than the broker's priority.
constexpr int kSandboxNice = 5;
constexpr int kHighestOomScore = 1000;

// A point is a thousandth of the memory, so a program of the host's is killed before an agent only
// if it is larger by a fifth of the memory.
int SandboxOomScore() {
  static const int kScore = [] {
    const Result<std::string> own = ReadFile("/proc/self/oom_score_adj", 64);
    const auto score = own ? static_cast<int>(std::strtol(own->c_str(), nullptr, 10)) : 0;
    return std::min(std::max(score, 0) + 200, kHighestOomScore);
  }();
  return kScore;
}

// The kernel chooses whom to kill by this score. Setting it may be refused.
void SetOomScore(pid_t pid, int score) {
  if (const Result<Fd> file = Open(Format("/proc/{}/oom_score_adj", pid), O_WRONLY)) {
    static_cast<void>(WriteAll(file->get(), std::to_string(score)));
  }
}

// Before Linux 5.14, RLIMIT_NPROC counts all the processes of a user together.
bool CountsProcessesByNamespace() {
  utsname kernel{};
  return uname(&kernel) == 0 && strverscmp(kernel.release, "5.14") >= 0;
}

bool IsBySignal(const Ending& ending, int signal) {
  return (ending.cause == Cause::kSignalled && ending.number == signal) ||
         (ending.cause == Cause::kExited && ending.number == 128 + signal);  // A shell's word.
}

// With the warden's children comes the time of all that have been reaped.
ProcessStatus Total(const std::vector<pid_t>& processes) {
  ProcessStatus total;
  for (const pid_t pid : processes) {
    const ProcessStatus status = StatusOf(pid).value_or(ProcessStatus{});
    total.cpu_seconds += status.cpu_seconds;
    total.resident += status.resident;
  }
  return total;
}

}  // namespace

void ProcessLimits::ApplyTo(pid_t warden) const {
  if (file_size) LowerSoftLimit(warden, RLIMIT_FSIZE, *file_size);
  // A user namespace keeps its creator's soft limit for the user's processes outside it.
  if (user_processes) LowerSoftLimit(warden, RLIMIT_NPROC, *user_processes);
  if (oom_score) SetOomScore(warden, *oom_score);
  if (nice > 0) setpriority(PRIO_PROCESS, warden, getpriority(PRIO_PROCESS, warden) + nice);
}

LimitRecord LimitRecord::Of(const sandbox::LifeFolder& folder) {
  const Result<std::string> packed = ReadFile(folder.limits(), 16 * kMiB);
  if (!packed) return {};
  // Only a crash of the machine damages it, and that leaves no cgroup.
  Result<LimitRecord> record = wire::Decode<LimitRecord>(*packed);
  return record ? std::move(*record) : LimitRecord{};
}

LifeCgroups LimitRecord::Limited() const {
  return {.memory = memory ? cgroups.memory : std::nullopt,
          .pids = processes ? cgroups.pids : std::nullopt};
}

LifeLimits::LifeLimits(Pool& pool, sandbox::LifeFolder folder, fs::path volume, LimitRecord record)
    : pool_(pool),
      folder_(std::move(folder)),
      volume_(std::move(volume)),
      record_(std::move(record)) {}

Result<void> LifeLimits::Store() const {
  return ReplaceFile(folder_.limits(), wire::Encode(record_), false);
}

LimitRecord LifeLimits::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

Result<ProcessLimits> LifeLimits::MakeCgroups(const topologies::Agent& agent) {
  const Capacity& capacity = pool_.Prepare();
  BH_TRY(pool_.controllers().Check(agent));
  ProcessLimits inherited{.oom_score = SandboxOomScore()};
  uint64_t disk_allowed = 0;
  if (agent.limits.disk) {
    BH_ASSIGN(disk_allowed, AllowDisk(agent, *agent.limits.disk));
    // Stops a single file at once, where measuring would be late.
    inherited.file_size = disk_allowed + std::min(kDiskSlack, UINT64_MAX - disk_allowed);
  }
  BH_ASSIGN(const LifeCgroups cgroups, LifeCgroups::Place(pool_, agent, NewCgroupName()));
  if (!cgroups.cpu) inherited.nice = kSandboxNice;
  if (!cgroups.pids) {
    inherited.user_processes = capacity.shared_processes();
    if (agent.sandbox != topologies::SandboxKind::kLocal && CountsProcessesByNamespace()) {
      inherited.own_processes = capacity.processes_of_a_life();
    }
  }
  const std::scoped_lock lock(mutex_);
  if (released_) return Fail(Code::kCancelled, "it was stopped while it started");
  record_.disk_allowed = disk_allowed;
  record_.cgroups = cgroups;
  BH_TRY(Store());
  BH_ASSIGN(inherited.cgroups, record_.cgroups.Make(pool_, agent));
  if (cgroups.meter && !record_.cgroups.meter) BH_TRY(Store());
  return inherited;
}

// An agent does not start over its limit, or each restart would let it add some more.
Result<uint64_t> LifeLimits::AllowDisk(const topologies::Agent& agent, uint64_t limit) {
  const Result<uint64_t> used = MeasureVolume(volume_, {}, ClosedFolders::kOpenBriefly);
  if (used && *used <= limit) return limit;
  if (agent.run.empty()) return used ? *used + kDiskSlack : UINT64_MAX;
  NoteLimit(
      Cause::kDisk,
      Format("{}, so it was not started; delete files with `bulkhead exec`, or raise the limit",
             used ? "its volume holds " + FormatSize(*used) : used.error().message));
  return Fail(Code::kTooLarge, "its volume is over limits.disk");
}

Result<void> LifeLimits::Freeze(pid_t supervisor) {
  const std::scoped_lock lock(mutex_);
  const std::optional<ProcessId> process = IdentifyProcess(supervisor);
  if (released_ || !process) return {};
  // A broker may have ended in the middle of it.
  if (record_.frozen && record_.freezer) return record_.freezer->Freeze();
  if (record_.freezer) return TryToFreeze(*process, record_.freezer->cgroup);

  if (const std::optional<Cgroup> parent =
          pool_.controllers().PlainParentFor("freezer", supervisor)) {
    const Cgroup cgroup = parent->Child(NewCgroupName());
    Result<void> frozen = TryToFreeze(*process, cgroup);
    if (frozen || !cgroup.Members().empty()) return frozen;
    BH_TRY(cgroup.Remove());
  }
  return TryToFreeze(*process, std::nullopt);
}

Result<void> LifeLimits::TryToFreeze(const ProcessId& supervisor, std::optional<Cgroup> cgroup) {
  if (cgroup && !cgroup->v2) {
    BH_TRY(ReplaceFile(folder_.freezer(), cgroup->File("freezer.state").native(), false));
  }
  Freezer& freezer = record_.freezer.emplace(Freezer{std::move(cgroup)});
  freezer.Prepare(supervisor);
  record_.frozen = true;
  Result<void> result = Store();
  if (result) result = freezer.Freeze();
  if (result) return result;
  record_.frozen = false;
  static_cast<void>(freezer.Thaw());
  static_cast<void>(Store());
  return result;
}

Result<void> LifeLimits::Thaw() {
  const std::scoped_lock lock(mutex_);
  if (released_ || !record_.frozen || !record_.freezer) return {};
  BH_TRY(record_.freezer->Thaw());
  record_.frozen = false;
  return Store();
}

std::vector<pid_t> LifeLimits::Processes() const {
  const std::optional<ProcessId> warden = sandbox::ReadProcessId(folder_.warden());
  return warden ? Descendants(*warden) : std::vector<pid_t>();
}

sandbox::BoxUsage LifeLimits::Measure() const {
  const LifeCgroups cgroups = record().cgroups;
  const std::vector<pid_t> processes = Processes();
  sandbox::BoxUsage usage{cgroups.CpuSeconds(), cgroups.MemoryInUse()};
  if (!processes.empty() && (!usage.cpu_seconds || !usage.memory)) {
    const ProcessStatus total = Total(processes);
    usage = {usage.cpu_seconds.value_or(total.cpu_seconds), usage.memory.value_or(total.resident)};
  }
  if (const auto disk = MeasureVolume(volume_, processes, ClosedFolders::kSkip)) usage.disk = *disk;
  return usage;
}

sandbox::CpuActivity LifeLimits::SampleCpu(pid_t supervisor) const {
  std::vector<pid_t> processes = Processes();
  const std::optional<double> counted = record().cgroups.CpuSeconds();
  const double cpu_seconds = counted ? *counted : Total(processes).cpu_seconds;
  std::erase(processes, supervisor);
  return {cpu_seconds, std::ranges::any_of(processes, IsWorking)};
}

Result<VolumeSize> LifeLimits::MeasureChanges(Instant since) const {
  return MeasureVolume(volume_, Processes(), ClosedFolders::kOpenBriefly, since);
}

uint64_t LifeLimits::MemoryHeld() const {
  const std::optional<Cgroup> cgroup = record().cgroups.memory;
  const std::optional<uint64_t> counted = cgroup ? MemoryHeldIn(*cgroup) : std::nullopt;
  return counted ? *counted : MemoryHeldBy(Processes());
}

void LifeLimits::MarkAsLargest(bool is_largest) const {
  for (const pid_t pid : Processes()) {
    SetOomScore(pid, is_largest ? kHighestOomScore : SandboxOomScore());
  }
}

void LifeLimits::NoteHit(Ending ending) {
  const std::scoped_lock lock(mutex_);
  if (record_.hit || released_) return;
  record_.hit = std::move(ending);
  static_cast<void>(Store());  // Only a later broker would miss it, and the disk may well be full.
}

void LifeLimits::NoteLimit(Cause cause, const std::string& remark) {
  const LimitRecord limits = record();
  const std::string value =
      cause == Cause::kProcesses
          ? std::to_string(limits.processes.value_or(0))
          : FormatSize((cause == Cause::kDisk ? limits.disk : limits.memory).value_or(0));
  NoteHit({cause, 0,
           Format("limits.{}: {}{}{}", NameOf(cause), value, remark.empty() ? "" : "; ", remark)});
}

bool LifeLimits::IsHit() {
  if (const std::optional<Cause> cause = record().Limited().Hit()) NoteLimit(*cause);
  return record().hit.has_value();
}

bool LifeLimits::IsHitOrFull() {
  if (!IsHit() && record().disk_allowed > 0) CheckDisk();
  return record().hit.has_value();
}

std::optional<uint64_t> LifeLimits::CheckDisk() {
  const Result<uint64_t> used = MeasureVolume(volume_, Processes(), ClosedFolders::kOpenBriefly);
  {
    const std::scoped_lock lock(mutex_);
    uint64_t& allowed = record_.disk_allowed;
    if (!used && allowed == UINT64_MAX) return allowed;
    if (used && *used <= allowed) {
      // What has been cleaned up may not be filled again.
      const uint64_t limit = record_.disk.value_or(0);
      allowed = std::max(limit, std::min(allowed, *used + kDiskSlack));
      return allowed - *used;
    }
  }
  NoteLimit(Cause::kDisk, used ? "" : used.error().message);
  return std::nullopt;
}

Ending LifeLimits::Explain(const Ending& ending) {
  // A life that was stopped for another reason is not blamed for what nobody had noticed.
  if (ending.cause != Cause::kKilled && ending.cause != Cause::kNeverRan && !IsHit()) {
    if (record().disk && IsBySignal(ending, SIGXFSZ)) NoteLimit(Cause::kDisk);
    if (ending.cause == Cause::kLost || IsBySignal(ending, SIGKILL)) {
      if (const std::optional<std::string> killer = record().cgroups.OomKiller()) {
        NoteHit({Cause::kMemory, 0, Format("{} killed it when memory ran short", *killer)});
      }
    }
    IsHitOrFull();
  }
  return record().hit.value_or(ending);
}

Result<void> LifeLimits::Release() {
  const std::scoped_lock lock(mutex_);
  released_ = true;
  // It may be inside one of the others.
  Result<void> thawed = record_.freezer ? record_.freezer->Remove() : Result<void>();
  BH_TRY(record_.cgroups.Remove(pool_));
  return thawed;
}

}  // namespace bulkhead::cgroups
