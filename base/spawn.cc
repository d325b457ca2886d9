#include "base/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead {
namespace {

void SetSignals(const std::vector<int>& blocked, posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  for (const int number : blocked) sigaddset(&signals, number);
  posix_spawnattr_setsigmask(&attributes, &signals);
}

void SetDescriptors(const std::vector<int>& fds, posix_spawn_file_actions_t& actions) {
  int number = 0;
  for (const int fd : fds) {
    if (fd == kDevNull) {
      posix_spawn_file_actions_addopen(&actions, number++, "/dev/null", O_RDWR, 0);
    } else {
      posix_spawn_file_actions_adddup2(&actions, fd, number++);
    }
  }
  if (number > 0) posix_spawn_file_actions_addclosefrom_np(&actions, number);
}

}  // namespace

Result<pid_t> Spawn(const SpawnOptions& options) {
  const std::string& program = options.program.empty() ? options.argv[0] : options.program.native();
  // A descriptor among the numbers that are given out could be overwritten before its turn.
  std::vector<int> fds = options.fds;
  const int count = static_cast<int>(fds.size());
  std::vector<Fd> copies;
  for (int& fd : fds) {
    if (fd == kDevNull || fd >= count) continue;
    fd = copies.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, count)).get();
    if (fd < 0) return FailErrno("cannot run {}", Printable(program));
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  SetDescriptors(fds, actions);
  if (!options.folder.empty())
    posix_spawn_file_actions_addchdir_np(&actions, options.folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  SetSignals(options.blocked_signals, attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int number =
      posix_spawn(&pid, program.c_str(), &actions, &attributes, NullTerminated(options.argv).data(),
                  NullTerminated(options.env).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (number != 0) return SystemError(number, "cannot run " + Printable(program));
  return pid;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

bool IsProgram(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

std::string SearchPath(std::string_view fallback) {
  const char* path = std::getenv("PATH");
  return std::string(path != nullptr ? path : fallback);
}

fs::path FindOnPath(std::string_view name, std::string_view search_path, RelativeFolders relative) {
  for (const std::string& folder : Split(search_path, ':')) {
    fs::path program = fs::path(folder) / name;
    if ((program.is_absolute() || relative == RelativeFolders::kSearch) && IsProgram(program)) {
      return program;
    }
  }
  return {};
}

}  // namespace bulkhead
