#include "broker/sandboxes/backend/confines.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::sandbox {
namespace {

void LowerSoftLimit(pid_t pid, decltype(RLIMIT_FSIZE) resource, uint64_t value) {
  rlimit limit{};
  if (prlimit(pid, resource, nullptr, &limit) != 0 || limit.rlim_cur <= value) return;
  limit.rlim_cur = value;
  prlimit(pid, resource, &limit, nullptr);
}

}  // namespace

void Confines::ApplyTo(pid_t warden) const {
  if (file_size) LowerSoftLimit(warden, RLIMIT_FSIZE, *file_size);
  // A user namespace keeps its creator's soft limit for the user's processes outside it.
  if (user_processes) LowerSoftLimit(warden, RLIMIT_NPROC, *user_processes);
  if (oom_score) SetOomScore(warden, *oom_score);
  if (nice > 0) setpriority(PRIO_PROCESS, warden, getpriority(PRIO_PROCESS, warden) + nice);
}

void SetOomScore(pid_t pid, int score) {
  if (const Result<Fd> file = Open(Format("/proc/{}/oom_score_adj", pid), O_WRONLY)) {
    static_cast<void>(WriteAll(file->get(), std::to_string(score)));
  }
}

}  // namespace bulkhead::sandbox
