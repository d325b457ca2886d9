#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bulkhead::sandbox {

// What a sandbox's outermost process is put under before it runs anything. The rest inherit it.
struct Confines {
  // Applies all but `cgroups` and `own_processes`, and raises no limit that the process has.
  void ApplyTo(pid_t warden) const;

  std::vector<std::string> cgroups;   // Folders that exist, at most one in each hierarchy.
  std::optional<uint64_t> file_size;  // A soft limit, which a program may lift.
  // Without a pids cgroup: for all that the user runs, and for this sandbox's user namespace.
  std::optional<uint64_t> user_processes;
  std::optional<uint64_t> own_processes;
  std::optional<int> oom_score;
  int nice = 0;  // Added to the broker's.
};

// Sets oom_score_adj, by which the kernel chooses whom to kill. It may be refused.
void SetOomScore(pid_t pid, int score);

}  // namespace bulkhead::sandbox
