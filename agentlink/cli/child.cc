#include "agentlink/cli/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <set>

#include "agentlink/supervisor/processes.h"
#include "base/format.h"
#include "base/path.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::cli {
namespace {

constexpr int kGraceMs = 1000;  // Between SIGTERM and SIGKILL.
constexpr int kCannotRun = 127;

Result<fs::path> Absolute(const fs::path& path) {
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  if (error) return SystemError(error.value(), "cannot find " + path.native());
  return absolute;
}

std::vector<std::string> Environment(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!added.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : added) entries.push_back(Format("{}={}", name, value));
  return entries;
}

[[noreturn]] void Exec(const Launch& launch, char** argv, char** env, int report) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  if (launch.own_session) setsid();
  for (int fd = 0; fd < 3; ++fd) dup2(launch.standard[fd], fd);
  // Unlike execve, this runs a script that has no #! line.
  if (launch.folder.empty() || chdir(launch.folder.c_str()) == 0) {
    execvpe(launch.program.c_str(), argv, env);
  }
  const int number = errno;
  std::ignore = write(report, &number, sizeof number);
  _exit(kCannotRun);
}

Error ExplainExec(const Launch& launch, int number) {
  if (number == ENOENT && IsProgram(launch.folder / launch.program)) {
    return Fail(Code::kInvalid,
                "the interpreter of {} is missing; check its #! line, and its line ends",
                launch.argv.front());
  }
  return SystemError(number, "cannot run " + launch.argv.front());
}

std::multimap<pid_t, pid_t> ProcessesByParent() {
  std::multimap<pid_t, pid_t> processes;
  for (const pid_t pid : ListProcesses()) {
    // "PID (NAME) STATE PARENT ...", where NAME may hold anything.
    const Result<std::string> stat = ReadFile(Format("/proc/{}/stat", pid), 4 * kKiB);
    const size_t name_end = stat ? stat->rfind(')') : std::string::npos;
    if (name_end == std::string::npos || name_end + 4 > stat->size()) continue;
    processes.emplace(std::strtol(stat->c_str() + name_end + 4, nullptr, 10), pid);
  }
  return processes;
}

// Adds the session's processes and their descendants. The process group would not do: `timeout`
// and shells with job control make groups of their own.
void AddSessionProcesses(pid_t session, std::set<pid_t>& members) {
  const std::multimap<pid_t, pid_t> processes = ProcessesByParent();
  for (const auto& [parent, pid] : processes) {
    if (getsid(pid) == session) members.insert(pid);
  }
  for (std::vector<pid_t> parents(members.begin(), members.end()); !parents.empty();) {
    const auto [first, last] = processes.equal_range(parents.back());
    parents.pop_back();
    for (auto child = first; child != last; ++child) {
      if (members.insert(child->second).second) parents.push_back(child->second);
    }
  }
}

}  // namespace

Result<fs::path> FindProgram(const std::string& name) {
  const bool exists = access(name.c_str(), F_OK) == 0;
  if (name.find('/') != std::string::npos) {
    if (IsProgram(name)) return Absolute(name);
    return Fail(Code::kInvalid, "{}: {}", Excerpt(name, 200),
                exists ? "not executable; chmod +x it, or name its interpreter" : "no such file");
  }
  const fs::path found = FindOnPath(name, SearchPath("/usr/bin:/bin"), RelativeFolders::kSearch);
  if (!found.empty()) return Absolute(found);
  std::string hint;
  if (std::getenv("AGENTLINK_NAME") != nullptr) hint = "; " + supervisor::AdviceForMissing(name);
  if (name.find(' ') != std::string::npos) hint = "; for a shell command, use sh -c";
  if (exists) hint = "; write ./" + name;
  return Fail(Code::kInvalid, "{}: no such program on PATH{}", Excerpt(name, 200), hint);
}

Result<pid_t> ForkBound() {
  std::signal(SIGCHLD, SIG_DFL);  // An ignored SIGCHLD, if inherited, would lose the status.
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return FailErrno("cannot start a process");
  if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(kCannotRun);
  return pid;
}

Result<ChildCommand> ChildCommand::Start(const Launch& launch) {
  const std::vector<std::string> entries = Environment(launch.env);
  std::vector<char*> argv = NullTerminated(launch.argv);
  std::vector<char*> env = NullTerminated(entries);
  BH_ASSIGN(Pipe report, MakePipe());

  BH_ASSIGN(const pid_t pid, ForkBound());
  if (pid == 0) Exec(launch, argv.data(), env.data(), report.write.get());
  report.write.Reset();
  int number = 0;
  Result<Fd> ended = read(report.read.get(), &number, sizeof number) > 0
                         ? Result<Fd>(ExplainExec(launch, number))
                         : WatchProcess(pid);
  if (ended) return ChildCommand(pid, std::move(*ended));
  kill(pid, SIGKILL);
  WaitForChild(pid);
  return ended.error();
}

bool ChildCommand::HasEnded() const {
  pollfd ended{ended_.get(), POLLIN, 0};
  return poll(&ended, 1, 0) > 0;
}

void ChildCommand::Terminate() const {
  std::set<pid_t> members = {pid_};
  AddSessionProcesses(pid_, members);
  for (const pid_t pid : members) kill(pid, SIGTERM);
  pollfd ended{ended_.get(), POLLIN, 0};
  poll(&ended, 1, kGraceMs);
  AddSessionProcesses(pid_, members);
  kill(-pid_, SIGKILL);  // The group at one stroke, so that forking cannot outrun this.
  for (const pid_t pid : members) kill(pid, SIGKILL);
}

}  // namespace bulkhead::cli
