#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead::supervisor {

// A process that was started, and our non-blocking ends of its pipes, indexed by Stream.
struct Child {
  pid_t pid = 0;
  std::array<Fd, 3> pipes;
};

// Starts a program from PATH as the leader of a new session, and returns once it has been exec'd.
// A missing program is kNotFound.
Result<Child> Spawn(const std::vector<std::string>& argv);

// What a shell makes of a wait status.
int ExitCodeOf(int status);

// Kills and reaps every process below this one, which is a subreaper or a namespace's first.
void KillDescendants();

// For exec. The pointers are into `strings`.
std::vector<char*> NullTerminated(const std::vector<std::string>& strings);

}  // namespace bulkhead::supervisor
