#include "broker/sandboxes/cgroups/freezer.h"

#include <algorithm>
#include <csignal>
#include <set>

#include "base/format.h"
#include "base/units.h"
#include "broker/sandboxes/cgroups/process_tree.h"

namespace bulkhead::cgroups {
namespace {

// For processes to leave the kernel. One that takes longer stops before it runs its own code again.
constexpr Duration kSettlePatience = std::chrono::seconds(1);
// For a walk to find nothing new.
constexpr Duration kCatchPatience = std::chrono::seconds(5);

Result<void> SetFrozen(const Cgroup& cgroup, bool frozen) {
  return cgroup.v2 ? cgroup.Set("cgroup.freeze", frozen ? "1" : "0")
                   : cgroup.Set("freezer.state", frozen ? "FROZEN" : "THAWED");
}

bool HasSettled(const Cgroup& cgroup) {
  return cgroup.v2 ? cgroup.Number("cgroup.events", "frozen") == 1
                   : cgroup.Text("freezer.state").starts_with("FROZEN");
}

bool IsIn(pid_t pid, std::string_view states) {
  const std::optional<ProcessStatus> status = StatusOf(pid);
  return status && states.find(status->state) != std::string_view::npos;
}

// Parents are stopped first, so that none reaps a child or sees it stop. A walk may still miss one
// that is being forked, so it is repeated once those that it found have settled.
Result<void> CatchAll(const ProcessId& root, const std::function<Result<void>(pid_t)>& stop,
                      const std::function<bool(const std::set<pid_t>&)>& have_settled) {
  std::set<pid_t> caught;
  Result<void> result;
  const bool is_complete = Await(kCatchPatience, [&] {
    const size_t before = caught.size();
    Descendants(root, [&](pid_t pid) {
      if (!result || !caught.insert(pid).second) return;
      if (Result<void> stopped = stop(pid); !stopped && IsIn(pid, "RSDTt")) result = stopped;
    });
    if (!result || caught.size() == before) return true;
    Await(kSettlePatience, [&] { return have_settled(caught); });
    return false;
  });
  if (is_complete) return result;
  return Fail(Code::kTimeout, "its processes were still multiplying after {}",
              FormatDuration(kCatchPatience));
}

}  // namespace

void Freezer::Prepare(const ProcessId& process) {
  supervisor = process.pid;
  birth = process.birth;
  stopped.clear();
  if (cgroup) return;
  stopped = Descendants(process);
  std::erase_if(stopped, [](pid_t pid) { return !IsIn(pid, "T"); });
}

Result<void> Freezer::Freeze() const {
  if (cgroup) {
    BH_TRY(cgroup->Create());
    BH_TRY(SetFrozen(*cgroup, true));
    const std::vector<pid_t> listed = cgroup->Members();
    const std::set<pid_t> members(listed.begin(), listed.end());
    const Cgroup& target = *cgroup;
    // Moving a process takes a lock of the whole machine's, even if it is there already.
    return CatchAll(
        {supervisor, birth},
        [&](pid_t pid) { return members.contains(pid) ? Result<void>() : target.Admit(pid); },
        [&](const std::set<pid_t>& /*caught*/) { return HasSettled(target); });
  }
  return CatchAll(
      {supervisor, birth},
      [](pid_t pid) -> Result<void> {
        if (kill(pid, SIGSTOP) != 0) return FailErrno("cannot stop process {}", pid);
        return {};
      },
      [](const std::set<pid_t>& caught) { return std::ranges::none_of(caught, IsWorking); });
}

Result<void> Freezer::Thaw() const {
  if (cgroup) return cgroup->Has("cgroup.procs") ? SetFrozen(*cgroup, false) : Result<void>();
  // Children first, so that no shell finds its job stopped.
  const std::vector<pid_t> processes = Descendants({supervisor, birth});
  std::for_each(processes.rbegin(), processes.rend(), [this](pid_t pid) {
    if (std::ranges::count(stopped, pid) == 0) kill(pid, SIGCONT);
  });
  return {};
}

Result<void> Freezer::Remove() const {
  if (!cgroup) return {};
  // With v1, the signal waits for the thaw. It is sent first so that nothing runs in between.
  for (const pid_t member : cgroup->Members()) kill(member, SIGKILL);
  BH_TRY(Thaw());
  return cgroup->Remove();
}

}  // namespace bulkhead::cgroups
