#include "broker/sandboxes/cgroups/process_tree.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <sstream>
#include <string>

#include "base/format.h"
#include "base/process.h"
#include "base/units.h"
#include "broker/sandboxes/cgroups/cgroup.h"

namespace bulkhead::cgroups {
namespace {

pid_t ToPid(const std::string& word) {
  return static_cast<pid_t>(strtol(word.c_str(), nullptr, 10));
}

std::vector<pid_t> ThreadsOf(pid_t pid) { return ListProcesses(Format("/proc/{}/task", pid)); }

std::optional<ProcessStatus> ReadStatus(const std::string& file) {
  const Result<std::string> line = ReadFile(file, 4 * kKiB);
  if (!line) return std::nullopt;
  // The second field is a name that the process chooses, in parentheses.
  const std::vector<std::string> words = Words(line->substr(line->rfind(')') + 1));
  if (words.size() < 22) return std::nullopt;
  const auto field = [&](size_t number) {
    return strtoull(words[number - 3].c_str(), nullptr, 10);
  };
  const auto ticks = static_cast<double>(field(14) + field(15) + field(16) + field(17));
  return ProcessStatus{.state = words[0][0],
                       .parent = static_cast<pid_t>(field(4)),
                       .cpu_seconds = ticks / static_cast<double>(sysconf(_SC_CLK_TCK)),
                       .resident = field(24) * sysconf(_SC_PAGESIZE)};
}

// Nothing for a folder that is the host's own, as it is with `sandbox: local`.
uint64_t TmpfsUsedBy(pid_t pid, const char* folder) {
  const std::string path = Format("/proc/{}/root{}", pid, folder);
  struct stat theirs {};
  struct stat ours {};
  struct statfs system {};
  if (stat(path.c_str(), &theirs) != 0 || statfs(path.c_str(), &system) != 0) return 0;
  const bool is_hosts = stat(folder, &ours) == 0 && ours.st_dev == theirs.st_dev;
  if (is_hosts || system.f_type != TMPFS_MAGIC) return 0;
  // Even an empty file takes the kernel about a kibibyte.
  return (system.f_blocks - system.f_bfree) * system.f_bsize +
         (system.f_files - system.f_ffree) * kKiB;
}

class ProcessFamily {
 public:
  ProcessFamily() : is_listed_(access("/proc/thread-self/children", R_OK) == 0) {
    if (is_listed_) return;
    for (const pid_t pid : ListProcesses()) {
      if (const auto status = StatusOf(pid)) children_[status->parent].push_back(pid);
    }
  }

  std::vector<pid_t> ChildrenOf(pid_t pid) {
    if (!is_listed_) return children_[pid];
    std::vector<pid_t> children;
    for (const pid_t thread : ThreadsOf(pid)) {
      const auto list = ReadFile(Format("/proc/{}/task/{}/children", pid, thread), 64 * kMiB);
      for (const std::string& word : Words(list ? *list : "")) children.push_back(ToPid(word));
    }
    return children;
  }

 private:
  bool is_listed_;  // Not every kernel lists a thread's children.
  std::map<pid_t, std::vector<pid_t>> children_;
};

}  // namespace

std::optional<ProcessStatus> StatusOf(pid_t pid) {
  return ReadStatus(Format("/proc/{}/stat", pid));
}

std::vector<pid_t> Descendants(const ProcessId& root, const std::function<void(pid_t)>& visit) {
  if (IdentifyProcess(root.pid) != root) return {};
  ProcessFamily family;
  std::vector<pid_t> found{root.pid};
  std::set<pid_t> seen{root.pid};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const pid_t child : family.ChildrenOf(found[next])) {
      if (child <= 0 || !seen.insert(child).second) continue;
      if (visit) visit(child);
      found.push_back(child);
    }
  }
  found.erase(found.begin());
  return found;
}

uint64_t MemoryHeldBy(const std::vector<pid_t>& processes) {
  uint64_t pages = 0;
  for (const pid_t pid : processes) {
    const Result<std::string> line = ReadFile(Format("/proc/{}/statm", pid), kKiB);
    uint64_t mapped = 0;
    uint64_t resident = 0;
    uint64_t of_files = 0;
    if (line && std::istringstream(*line) >> mapped >> resident >> of_files) {
      pages += resident - of_files;
    }
  }
  // Any process inside will do. The first is bubblewrap, which is outside, and the last may end.
  uint64_t files = 0;
  for (size_t at = 0; at < std::min<size_t>(processes.size(), 4); ++at) {
    const pid_t pid = processes[at];
    files = std::max(files, TmpfsUsedBy(pid, "/tmp") + TmpfsUsedBy(pid, "/dev/shm"));
  }
  return pages * sysconf(_SC_PAGESIZE) + files;
}

bool SandboxUserHasMoreThan(uint64_t count) {
  // "0.1 0.2 0.3 RUNNING/ALL PID". The machine's total mostly spares the walk.
  const Result<std::string> load = ReadFile("/proc/loadavg", kKiB);
  if (!load || strtoull(load->c_str() + load->find('/') + 1, nullptr, 10) <= count) return false;
  const uid_t own = geteuid();
  uint64_t threads = 0;
  for (const pid_t pid : ListProcesses()) {
    struct stat tasks {};
    if (stat(Format("/proc/{}/task", pid).c_str(), &tasks) != 0) continue;
    // The folder has a link for each thread, and two more.
    if (own == 0 ? tasks.st_uid != 0 : tasks.st_uid == own) threads += tasks.st_nlink - 2;
  }
  return threads > count;
}

bool IsWorking(pid_t pid) {
  return std::ranges::any_of(ThreadsOf(pid), [pid](pid_t thread) {
    const auto status = ReadStatus(Format("/proc/{}/task/{}/stat", pid, thread));
    return status && (status->state == 'R' || status->state == 'D');
  });
}

}  // namespace bulkhead::cgroups
