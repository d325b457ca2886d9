#include "broker/sandboxes/imports/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "agentlink/supervisor/processes.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/imports/paths.h"

namespace bulkhead::imports {
namespace {

constexpr int kPatienceMs = 200;
constexpr size_t kMaxOutput = 1 * kGiB;
constexpr size_t kShownErrors = 1000;

// A pipe, so that a program which outlives the broker ends when it next prints.
struct ProgramPipe {
  Result<void> Open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot make a pipe");
    ours.Reset(ends[0]);
    theirs.Reset(ends[1]);
    return {};
  }

  void Read() {
    std::array<char, 64 * kKiB> buffer;
    const ssize_t count = read(ours.get(), buffer.data(), buffer.size());
    if (count > 0) text.append(buffer.data(), count);
    if (count == 0 || (count < 0 && errno != EINTR)) ours.Reset();
  }

  Fd ours;
  Fd theirs;
  std::string text;
};

Result<pid_t> Spawn(const HostProgram& program, int out, int errors) {
  const std::string& name = program.argv[0];
  const char* path = std::getenv("PATH");
  const auto found = ProgramsOnPath(name, path != nullptr ? path : "/usr/local/bin:/usr/bin:/bin");
  if (found.empty()) {
    return Fail(Code::kNotFound,
                "that needs {0}, which is not on the broker's PATH; install it (apt install {0}, "
                "or dnf install {0})",
                name);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&actions, program.folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int number = posix_spawn(&pid, found[0].c_str(), &actions, &attributes,
                                 supervisor::NullTerminated(program.argv).data(),
                                 supervisor::NullTerminated(program.env).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (number != 0) return SystemError(number, "cannot run " + name);
  return pid;
}

Result<void> Drain(ProgramPipe& out, ProgramPipe& errors,
                   const std::function<Result<void>()>& meanwhile) {
  while (out.ours || errors.ours) {
    std::array<pollfd, 2> ready = {{{out.ours.get(), POLLIN, 0}, {errors.ours.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), kPatienceMs);
    if (ready[0].revents != 0) out.Read();
    if (ready[1].revents != 0) errors.Read();
    if (errors.text.size() > kShownErrors)
      errors.text = std::string(LastBytes(errors.text, kShownErrors));
    if (out.text.size() > kMaxOutput) return Fail(Code::kTooLarge, "a program printed too much");
    BH_TRY(meanwhile());
  }
  return {};
}

}  // namespace

Result<std::string> Run(const HostProgram& program,
                        const std::function<Result<void>()>& meanwhile) {
  ProgramPipe out;
  ProgramPipe errors;
  BH_TRY(out.Open());
  BH_TRY(errors.Open());
  BH_ASSIGN(const pid_t pid, Spawn(program, out.theirs.get(), errors.theirs.get()));
  out.theirs.Reset();
  errors.theirs.Reset();
  const Result<void> drained = Drain(out, errors, meanwhile);
  if (!drained) kill(-pid, SIGKILL);
  int status = -1;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  BH_TRY(drained);
  if (status == 0) return std::move(out.text);
  return Fail(Code::kFailed, "{} failed: {}", program.argv[0],
              Printable(Join(Split(errors.text, '\n'), " ")));
}

}  // namespace bulkhead::imports
