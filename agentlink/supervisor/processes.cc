#include "agentlink/supervisor/processes.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/format.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::supervisor {
namespace {

// MakePipes and MakeTerminal put this process's ends in `child`, and return the child's ends.
Result<std::array<Fd, 3>> MakePipes(ChildProcess& child) {
  std::array<Fd, 3> theirs;
  for (int fd = 0; fd < 3; ++fd) {
    BH_ASSIGN(Pipe pipe, MakePipe());
    if (fd == STDIN_FILENO) std::swap(pipe.read, pipe.write);
    child.pipes[fd] = std::move(pipe.read);
    theirs[fd] = std::move(pipe.write);
    fcntl(child.pipes[fd].get(), F_SETFL, O_NONBLOCK);
  }
  return theirs;
}

Result<std::array<Fd, 3>> MakeTerminal(ChildProcess& child, WindowSize size) {
  BH_ASSIGN(Fd master, Open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK));
  unlockpt(master.get());
  std::array<Fd, 3> theirs;
  for (Fd& fd : theirs) {
    fd.Reset(ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    // Not every emulated kernel has TIOCGPTPEER.
    if (const char* name = fd ? nullptr : ptsname(master.get())) {
      fd.Reset(open(name, O_RDWR | O_NOCTTY | O_CLOEXEC));
    }
    if (!fd) return FailErrno("cannot make a terminal");
  }
  if (termios modes{}; tcgetattr(master.get(), &modes) == 0) {
    modes.c_iflag |= IUTF8;
    tcsetattr(master.get(), TCSANOW, &modes);
  }
  SetWindowSize(master, size);
  child.pipes[STDIN_FILENO].Reset(fcntl(master.get(), F_DUPFD_CLOEXEC, 0));
  if (!child.pipes[STDIN_FILENO]) return FailErrno("cannot make a terminal");
  child.pipes[STDOUT_FILENO] = std::move(master);
  child.on_terminal = true;
  return theirs;
}

[[noreturn]] void ReportErrno(int report) {
  const int number = errno;
  _exit(write(report, &number, sizeof number) < 0 ? 126 : 127);
}

[[noreturn]] void Mind(pid_t program, pid_t parent, const sigset_t& signals) {
  closefrom(STDERR_FILENO + 1);
  while (true) {
    siginfo_t info{};
    if (sigwaitinfo(&signals, &info) == SIGTERM && info.si_pid == parent) {
      KillDescendants();
      _exit(128 + SIGKILL);
    }
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
      if (pid == program) _exit(ExitCodeOf(status));
    }
  }
}

[[noreturn]] void ExecChild(char** argv, const std::array<Fd, 3>& standard,
                            const std::optional<Terminal>& terminal, int report) {
  sigset_t none;
  sigemptyset(&none);
  signal(SIGPIPE, SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  setsid();
  for (int fd = 0; fd < 3; ++fd) dup2(standard[fd].get(), fd);
  if (terminal) {
    ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    if (terminal->term) setenv("TERM", terminal->term->c_str(), 1);
    // The default prompt would not say which sandbox this is.
    setenv("PS1", "$AGENTLINK_NAME:$PWD$ ", 0);
  }
  execvp(argv[0], argv);
  ReportErrno(report);
}

// Runs ExecChild in a new child, of which this process becomes the minder.
[[noreturn]] void ExecMinded(char** argv, const std::array<Fd, 3>& standard,
                             const std::optional<Terminal>& terminal, int report) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_NAME, "minder");
  const pid_t parent = getppid();
  // This uses vfork, since copying the memory again would be a tenth of a short command. The child
  // changes nothing in it but the environment, of which a minder makes no use.
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
  const pid_t program = vfork();
  if (program == 0) ExecChild(argv, standard, terminal, report);
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
  if (program < 0) ReportErrno(report);
  Mind(program, parent, all);
}

Error ExplainExec(const std::string& program, int number) {
  const std::string name = Excerpt(program, 200);
  const bool is_path = program.find('/') != std::string::npos;
  const bool exists = access(program.c_str(), F_OK) == 0;
  if (number == EACCES && is_path && exists) {
    return Fail(Code::kDenied, "{} is not executable; chmod +x it, or name its interpreter", name);
  }
  if (number != ENOENT) return SystemError(number, "cannot run " + name);
  if (is_path && exists) {
    return Fail(Code::kNotFound,
                "the interpreter of {} is missing; check its #! line, and its line ends", name);
  }
  if (is_path) {
    return Fail(Code::kNotFound, "{}: no such file; `files` and `mounts` bring files in", name);
  }
  if (exists) return Fail(Code::kNotFound, "{0}: no such program on PATH; write ./{0}", name);
  return Fail(Code::kNotFound, "{}: no such program on PATH; {}", name, AdviceForMissing(program));
}

// Searches /proc, for kernels that do not list a process's children.
std::vector<pid_t> SearchForChildren() {
  std::vector<pid_t> children;
  for (const pid_t pid : ListProcesses()) {
    siginfo_t info{};
    if (waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) {
      children.push_back(pid);
    }
  }
  return children;
}

std::vector<pid_t> Children() {
  const Result<std::string> list = ReadFile("/proc/thread-self/children", 64 * kMiB);
  if (!list) return SearchForChildren();
  std::vector<pid_t> children;
  char* rest = nullptr;
  for (const char* at = list->c_str(); const auto pid = std::strtol(at, &rest, 10); at = rest) {
    children.push_back(static_cast<pid_t>(pid));
  }
  return children;
}

}  // namespace

Result<ChildProcess> StartChild(const std::vector<std::string>& argv, const ChildOptions& options) {
  if (argv.empty()) return Fail(Code::kInvalid, "no command was given");
  ChildProcess child;
  BH_ASSIGN(const auto theirs,
            options.terminal ? MakeTerminal(child, options.terminal->size) : MakePipes(child));
  BH_ASSIGN(Pipe report, MakePipe());
  std::vector<char*> pointers = NullTerminated(argv);
  child.pid = fork();
  if (child.pid < 0) return FailErrno("cannot start {}", Excerpt(argv[0]));
  if (child.pid == 0) {
    (options.minded ? ExecMinded : ExecChild)(pointers.data(), theirs, options.terminal,
                                              report.write.get());
  }
  report.write.Reset();
  int number = 0;
  if (read(report.read.get(), &number, sizeof number) > 0) return ExplainExec(argv[0], number);
  return child;
}

std::string AdviceForMissing(const std::string& program) {
  if (program == "sh") {
    return "this image has no shell, so write each command as a list, such as [/app, --flag], or "
           "choose an image that has one";
  }
  // What is in the host's /usr is in a `host` sandbox already, and cannot be brought into an image.
  return Format(
      "install it in a template, or if the host has it outside /usr, bring it in with `tools: "
      "[{}]`",
      Excerpt(program, 200));
}

void KillMindedProcesses(pid_t minder) {
  kill(minder, SIGTERM);
  kill(minder, SIGCONT);
}

void SetWindowSize(const Fd& terminal, WindowSize size) {
  const winsize window{.ws_row = size.rows, .ws_col = size.columns};
  ioctl(terminal.get(), TIOCSWINSZ, &window);
}

int ExitCodeOf(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void KillDescendants() {
  if (getpid() == 1) {
    kill(-1, SIGKILL);
    while (waitpid(-1, nullptr, __WALL) > 0) continue;
    return;
  }
  // Only a child's pid is sure not to have been reused. The dead leave their own children to us.
  while (waitpid(-1, nullptr, WNOHANG | __WALL) >= 0) {
    const std::vector<pid_t> children = Children();
    for (const pid_t child : children) {
      kill(-child, SIGKILL);  // Its whole group, if it leads one, so that forking cannot outrun us.
      kill(child, SIGKILL);
    }
    for (const pid_t child : children) waitpid(child, nullptr, __WALL);
  }
}

}  // namespace bulkhead::supervisor
