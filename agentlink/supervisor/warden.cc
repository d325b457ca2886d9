#include "agentlink/supervisor/warden.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "agentlink/supervisor/processes.h"
#include "agentlink/wire/codec.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::supervisor {
namespace {

Result<void> WriteSetting(const char* path, const std::string& value) {
  const Fd file(open(path, O_WRONLY | O_CLOEXEC));
  if (!file || write(file.get(), value.data(), value.size()) < 0) {
    return FailErrno("cannot set up a user namespace: {}", path);
  }
  return {};
}

Result<void> EnterMountNamespace() {
  const uid_t uid = geteuid();
  const gid_t gid = getegid();
  if (uid != 0) {
    if (unshare(CLONE_NEWUSER) != 0) return FailErrno("cannot make a user namespace");
    BH_TRY(WriteSetting("/proc/self/setgroups", "deny"));
    BH_TRY(WriteSetting("/proc/self/uid_map", Format("{0} {0} 1", uid)));
    BH_TRY(WriteSetting("/proc/self/gid_map", Format("{0} {0} 1", gid)));
  }
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
    return FailErrno("cannot make a mount namespace");
  }
  return {};
}

Result<void> MountTmpfs(const std::string& at, const std::string& options) {
  if (mount("tmpfs", at.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()) != 0) {
    return FailErrno("cannot mount a tmpfs in a new namespace");
  }
  return {};
}

Result<void> Bind(const Fd& source, const Staged& staged) {
  struct stat status {};
  const char* at = staged.at.c_str();
  if (fstat(source.get(), &status) != 0 ||
      (S_ISDIR(status.st_mode) ? mkdir(at, 0755) : mknod(at, S_IFREG | 0644, 0)) != 0 ||
      mount(Format("/proc/self/fd/{}", source.get()).c_str(), at, nullptr, MS_BIND | MS_REC,
            nullptr) != 0) {
    return FailErrno("cannot mount {}", staged.from.value_or(""));
  }
  return {};
}

Result<void> Stage(const std::vector<Staged>& mounts) {
  BH_TRY(EnterMountNamespace());
  // Opened first, since the stage may hide some of them.
  std::vector<Fd> sources(mounts.size());
  for (size_t i = 0; i < mounts.size(); ++i) {
    if (const auto& from = mounts[i].from) {
      BH_ASSIGN(sources[i], Open(*from, O_PATH));
    }
  }
  BH_TRY(MountTmpfs(kStage, "mode=0755"));
  for (size_t i = 0; i < mounts.size(); ++i) {
    const Staged& staged = mounts[i];
    if (staged.from) {
      BH_TRY(Bind(sources[i], staged));
    } else {
      mkdir(staged.at.c_str(), 0755);
      BH_TRY(MountTmpfs(staged.at, Format("mode=1777,size={},nr_inodes={}", staged.tmpfs_size,
                                          staged.tmpfs_size / (4 * kKiB) + 1)));
    }
  }
  return {};
}

Result<void> Become(const User& user, const std::vector<Staged>& mounts) {
  if (setgroups(0, nullptr) != 0 || setresgid(user.gid, user.gid, user.gid) != 0 ||
      setresuid(user.uid, user.uid, user.uid) != 0) {
    return FailErrno("cannot become user {} (the config file's sandbox_uid)", user.uid);
  }
  for (const Staged& staged : mounts) {
    if (staged.from && access(staged.at.c_str(), R_OK) != 0) {
      return Fail(Code::kDenied,
                  "{} cannot be read by user {}, which a root broker's sandboxes run as; "
                  "open it with chmod -R o+rX",
                  *staged.from, user.uid);
    }
  }
  return {};
}

// Each takes the lowest free descriptor, and stays open across exec.
Result<std::vector<Fd>> OpenInputs(const std::vector<std::string>& contents) {
  std::vector<Fd> inputs;
  for (const std::string& content : contents) {
    const int fd = inputs.emplace_back(memfd_create("input", 0)).get();
    if (fd < 0) return FailErrno("cannot make a file in memory");
    BH_CHECK(fd == kFirstInputFd + static_cast<int>(inputs.size()) - 1);
    BH_TRY(WriteAll(fd, content));
    lseek(fd, 0, SEEK_SET);
  }
  return inputs;
}

Result<pid_t> StartCommand(const Plan& plan) {
  BH_ASSIGN(const std::vector<Fd> inputs, OpenInputs(plan.inputs));
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const std::vector<char*> argv = NullTerminated(plan.argv);
  const std::array<char*, 1> env{};
  const int number = posix_spawn(&pid, argv[0], nullptr, &attributes, argv.data(), env.data());
  posix_spawnattr_destroy(&attributes);
  if (number != 0) return SystemError(number, "cannot run " + plan.argv[0]);
  return pid;
}

// The steps of a start, in the order that they need.
Result<pid_t> Launch() {
  // A broker that died before it recorded us sends no whole plan, and so nothing starts.
  BH_ASSIGN(const std::string packed, ReadAll(kPlanFd, 64 * kMiB));
  BH_ASSIGN(const Plan plan, wire::Decode<Plan>(packed));
  if (plan.argv.empty()) return Fail(Code::kInvalid, "the plan has no command");
  dup2(STDOUT_FILENO, kPlanFd);
  umask(022);
  if (chdir("/") != 0) return FailErrno("cannot enter /");
  // While we can still reach into folders that are closed to the sandbox's user.
  if (!plan.staged.empty()) BH_TRY(Stage(plan.staged));
  // Before bubblewrap, which would otherwise map the sandbox's user to the host's root.
  if (plan.user) BH_TRY(Become(*plan.user, plan.staged));
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return FailErrno("cannot become a subreaper");
  return StartCommand(plan);
}

}  // namespace

int Guard() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGCHLD);
  sigprocmask(SIG_SETMASK, &signals, nullptr);

  const Result<pid_t> command = Launch();
  if (!command) {
    std::fprintf(stderr, "%s\n", command.error().message.c_str());
    return 1;
  }
  close(kListenerFd);
  while (sigwaitinfo(&signals, nullptr) != SIGTERM) {
    if (waitpid(*command, nullptr, WNOHANG) != 0) break;
  }
  KillDescendants();
  return 0;
}

}  // namespace bulkhead::supervisor
