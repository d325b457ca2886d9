#include "agentlink/supervisor/join_cgroups.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::supervisor {
namespace {

// False where there is no such call: before Linux 5.7, and under a container's seccomp filter.
bool ContinueAsCopyIn(const Fd& cgroup) {
  clone_args arguments{.flags = CLONE_INTO_CGROUP | CLONE_PARENT,
                       .cgroup = static_cast<uint64_t>(cgroup.get())};
  const auto copy = syscall(SYS_clone3, &arguments, sizeof arguments);
  if (copy > 0) _exit(0);
  if (copy == 0) setsid();
  return copy == 0;
}

Result<void> JoinCgroup(const std::string& path) {
  BH_ASSIGN(const Fd cgroup, Open(path, O_PATH | O_DIRECTORY));
  Fd members(openat(cgroup.get(), "tasks", O_WRONLY | O_CLOEXEC));  // Only v1 has this file.
  if (!members) {
    if (ContinueAsCopyIn(cgroup)) return {};
    members = Fd(openat(cgroup.get(), "cgroup.procs", O_WRONLY | O_CLOEXEC));
  }
  if (!members || write(members.get(), "0", 1) != 1) {
    return FailErrno("cannot join the cgroup {}", path);
  }
  return {};
}

}  // namespace

Result<void> JoinCgroups(const std::vector<std::string>& cgroups, int report) {
  for (const std::string& path : cgroups) BH_TRY(JoinCgroup(path));
  const pid_t pid = getpid();
  return WriteAll(report, {reinterpret_cast<const char*>(&pid), sizeof pid});
}

}  // namespace bulkhead::supervisor
