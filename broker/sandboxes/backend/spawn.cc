#include "broker/sandboxes/backend/spawn.h"

#include <fcntl.h>
#include <spawn.h>

#include <array>
#include <csignal>

#include "agentlink/supervisor/processes.h"
#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::sandbox {

Result<pid_t> SpawnDetached(const std::vector<std::string>& argv, const std::vector<int>& fds) {
  const int count = static_cast<int>(fds.size());
  // Copies above the numbers that they will get, so that none is overwritten before its turn.
  std::vector<Fd> copies;
  for (const int fd : fds) {
    if (!copies.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, count))) {
      return FailErrno("cannot run {}", argv[0]);
    }
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < count; ++fd)
    posix_spawn_file_actions_adddup2(&actions, copies[fd].get(), fd);
  posix_spawn_file_actions_addclosefrom_np(&actions, count);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const std::vector<char*> words = supervisor::NullTerminated(argv);
  const std::array<char*, 1> env{};
  const int number = posix_spawn(&pid, words[0], &actions, &attributes, words.data(), env.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (number != 0) return SystemError(number, "cannot run " + argv[0]);
  return pid;
}

}  // namespace bulkhead::sandbox
