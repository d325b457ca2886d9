#include "broker/limits/confinement.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "agentlink/wire/codec.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/limits/process_tree.h"
#include "broker/sandbox/host_backend.h"

namespace bulkhead::limits {
namespace {

using sandbox::Cause;
using sandbox::Ending;

// What a sandbox may add to a volume that is over its limit, as a shell does with its history.
constexpr uint64_t kDiskSlack = kMiB;

std::string NewCgroupName() { return "bulkhead-" + RandomHex(8); }

// Stops a single file at once, where measuring would be late. The hard limit stays, for programs
// that need a large sparse file.
void LimitFileSize(pid_t warden, uint64_t bytes) {
  rlimit limit{};
  if (prlimit(warden, RLIMIT_FSIZE, nullptr, &limit) != 0 || limit.rlim_cur <= bytes) return;
  limit.rlim_cur = bytes;
  prlimit(warden, RLIMIT_FSIZE, &limit, nullptr);
}

bool IsFileSizeSignal(const Ending& ending) {
  return (ending.cause == Cause::kSignalled && ending.number == SIGXFSZ) ||
         (ending.cause == Cause::kExited && ending.number == 128 + SIGXFSZ);  // A shell's word.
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

Record Record::Of(const sandbox::LifeFolder& folder) {
  const Result<std::string> packed = ReadFile(folder.enclosure(), 16 * kMiB);
  if (!packed) return {};
  // Only a crash of the machine damages it, and that leaves no cgroup.
  Result<Record> record = wire::Decode<Record>(*packed);
  return record ? std::move(*record) : Record{};
}

Confinement::Confinement(Controllers& controllers, sandbox::LifeFolder folder,
                         std::filesystem::path volume, Record record)
    : controllers_(controllers),
      folder_(std::move(folder)),
      volume_(std::move(volume)),
      record_(std::move(record)) {}

Result<void> Confinement::Store() const {
  return ReplaceFile(folder_.enclosure(), wire::Encode(record_), false);
}

Record Confinement::record() const {
  const std::scoped_lock lock(mutex_);
  return record_;
}

Result<void> Confinement::Confine(const topologies::Agent& agent, pid_t warden) {
  BH_TRY(controllers_.Check(agent));
  const topologies::Resources& limits = agent.limits;
  uint64_t disk_allowed = 0;
  if (limits.disk) {
    BH_ASSIGN(disk_allowed, AllowDisk(agent, *limits.disk));
    LimitFileSize(warden, disk_allowed + std::min(kDiskSlack, UINT64_MAX - disk_allowed));
  }
  LifeCgroups cgroups;
  if (limits.memory || limits.cpus || limits.processes || agent.idle || agent.budget.cpu) {
    BH_ASSIGN(cgroups, LifeCgroups::Place(controllers_, limits, NewCgroupName(), warden));
  }
  const std::scoped_lock lock(mutex_);
  if (released_) return Fail(Code::kCancelled, "it was stopped while it started");
  record_.disk_allowed = disk_allowed;
  record_.cgroups = cgroups;
  BH_TRY(Store());
  BH_TRY(record_.cgroups.Make(agent, warden));
  return cgroups.meter && !record_.cgroups.meter ? Store() : Result<void>();
}

// An agent does not start over its limit, or each restart would let it add some more.
Result<uint64_t> Confinement::AllowDisk(const topologies::Agent& agent, uint64_t limit) {
  const Result<uint64_t> used = MeasureVolume(volume_, {}, ClosedFolders::kOpenBriefly);
  if (used && *used <= limit) return limit;
  if (agent.run.empty()) return used ? *used + kDiskSlack : UINT64_MAX;
  NoteHit(Cause::kDisk,
          Format("{}, so it was not started; delete files with `bulkhead exec`, or raise the limit",
                 used ? "its volume holds " + FormatSize(*used) : used.error().message));
  return Fail(Code::kTooLarge, "its volume is over limits.disk");
}

Result<void> Confinement::Freeze(pid_t supervisor) {
  const std::scoped_lock lock(mutex_);
  const std::optional<ProcessId> process = IdentifyProcess(supervisor);
  if (released_ || !process) return {};
  // A broker may have ended in the middle of it.
  if (record_.frozen && record_.freezer) return record_.freezer->Freeze();
  if (record_.freezer) return TryToFreeze(*process, record_.freezer->cgroup);

  if (const std::optional<Cgroup> parent = controllers_.PlainParentFor("freezer", supervisor)) {
    const Cgroup cgroup = parent->Child(NewCgroupName());
    Result<void> frozen = TryToFreeze(*process, cgroup);
    if (frozen || !cgroup.Members().empty()) return frozen;
    BH_TRY(cgroup.Remove());
  }
  return TryToFreeze(*process, std::nullopt);
}

Result<void> Confinement::TryToFreeze(const ProcessId& supervisor, std::optional<Cgroup> cgroup) {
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

Result<void> Confinement::Thaw() {
  const std::scoped_lock lock(mutex_);
  if (released_ || !record_.frozen || !record_.freezer) return {};
  BH_TRY(record_.freezer->Thaw());
  record_.frozen = false;
  return Store();
}

std::vector<pid_t> Confinement::Processes() const {
  const std::optional<ProcessId> warden = sandbox::WardenOf(folder_);
  return warden ? Descendants(*warden) : std::vector<pid_t>();
}

Usage Confinement::Measure() const {
  const LifeCgroups cgroups = record().cgroups;
  const std::vector<pid_t> processes = Processes();
  Usage usage{cgroups.CpuSeconds(), cgroups.MemoryInUse()};
  if (!processes.empty() && (!usage.cpu_seconds || !usage.memory)) {
    const ProcessStatus total = Total(processes);
    usage = {usage.cpu_seconds.value_or(total.cpu_seconds), usage.memory.value_or(total.resident)};
  }
  if (const auto disk = MeasureVolume(volume_, processes, ClosedFolders::kSkip)) usage.disk = *disk;
  return usage;
}

Activity Confinement::Sample(pid_t supervisor) const {
  std::vector<pid_t> processes = Processes();
  const std::optional<double> counted = record().cgroups.CpuSeconds();
  const double cpu_seconds = counted ? *counted : Total(processes).cpu_seconds;
  std::erase(processes, supervisor);
  return {cpu_seconds, std::ranges::any_of(processes, IsWorking)};
}

void Confinement::NoteHit(Cause cause, const std::string& remark) {
  const std::scoped_lock lock(mutex_);
  if (record_.hit || released_) return;
  const std::string value =
      cause == Cause::kProcesses
          ? std::to_string(record_.processes.value_or(0))
          : FormatSize((cause == Cause::kDisk ? record_.disk : record_.memory).value_or(0));
  record_.hit = {
      cause, 0,
      Format("limits.{}: {}{}{}", NameOf(cause), value, remark.empty() ? "" : "; ", remark)};
  static_cast<void>(Store());  // Only a later broker would miss it, and the disk may well be full.
}

bool Confinement::IsHit() {
  if (const std::optional<Cause> cause = record().cgroups.Hit()) NoteHit(*cause);
  return record().hit.has_value();
}

bool Confinement::IsHitOrFull() {
  if (!IsHit() && record().disk_allowed > 0) CheckDisk();
  return record().hit.has_value();
}

std::optional<uint64_t> Confinement::CheckDisk() {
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
  NoteHit(Cause::kDisk, used ? "" : used.error().message);
  return std::nullopt;
}

Ending Confinement::Explain(const Ending& ending) {
  // A life that was stopped for another reason is not blamed for what nobody had noticed.
  if (ending.cause != Cause::kKilled && ending.cause != Cause::kNeverRan && !IsHit()) {
    if (record().disk && IsFileSizeSignal(ending)) NoteHit(Cause::kDisk);
    IsHitOrFull();
  }
  return record().hit.value_or(ending);
}

Result<void> Confinement::Release() {
  const std::scoped_lock lock(mutex_);
  released_ = true;
  // It may be inside one of the others.
  Result<void> thawed = record_.freezer ? record_.freezer->Remove() : Result<void>();
  BH_TRY(record_.cgroups.Remove());
  return thawed;
}

}  // namespace bulkhead::limits
