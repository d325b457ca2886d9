#pragma once

// Starts the agent's program and other commands inside a sandbox, and ends all that they leave.

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "protocol/link/command_io.h"

namespace bulkhead::supervisor {

// A process that was started, and our non-blocking ends of its pipes, indexed by StdStream. With a
// terminal, stdin and stdout are its master, and there is no stderr.
struct ChildProcess {
  pid_t pid = 0;
  std::array<Fd, 3> pipes;
  bool on_terminal = false;
};

struct ChildOptions {
  std::optional<Terminal> terminal;
  // The child is a minder, which runs the program and exits with ExitCodeOf its status. Orphans of
  // the program's are handed to the minder, so KillMindedProcesses finds even those in other
  // sessions.
  bool minded = false;
};

// Starts a program from PATH as the leader of a new session, and returns once it has been exec'd.
// A missing program is kNotFound.
Result<ChildProcess> StartChild(const std::vector<std::string>& argv,
                                const ChildOptions& options = {});

// What to do about a program that is not on a sandbox's PATH.
std::string AdviceForMissing(const std::string& program);

// Has a minder that is not yet reaped kill all below it. It exits once they are dead.
void KillMindedProcesses(pid_t minder);

void SetWindowSize(const Fd& terminal, WindowSize size);

// What a shell makes of a wait status.
int ExitCodeOf(int status);

// Kills and reaps every process below this one, which is a subreaper or a namespace's first.
void KillDescendants();

}  // namespace bulkhead::supervisor
