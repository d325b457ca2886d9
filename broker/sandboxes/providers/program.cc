#include "broker/sandboxes/providers/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::providers {
namespace {

constexpr int kExitGone = 69;
constexpr int kExitDown = 75;
constexpr size_t kLongestAnswer = 4 * kMiB;
constexpr size_t kLongestComplaint = 1000;
constexpr size_t kPipeSize = 64 * kKiB;

struct Ends {
  Fd ours;  // Never blocks.
  Fd theirs;
};

enum class Way { kToProgram, kFromProgram, kBoth };

Result<Ends> OpenEnds(Way way) {
  std::array<int, 2> ends{};
  const int failed = way == Way::kBoth
                         ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data())
                         : pipe2(ends.data(), O_CLOEXEC);
  if (failed != 0) return FailErrno("cannot make a pipe");
  if (way == Way::kToProgram) std::swap(ends[0], ends[1]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Ends{Fd(ends[0]), Fd(ends[1])};
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

Result<pid_t> SpawnProvider(const ProviderInvocation& invocation,
                            const std::array<int, 3>& streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, streams.at(fd), fd);
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);
  posix_spawn_file_actions_addchdir_np(&actions, "/");
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  std::vector<std::string> argv = {invocation.program, invocation.verb};
  std::vector<std::string> env;
  env.reserve(invocation.env.size());
  for (const auto& [name, value] : invocation.env) env.push_back(Format("{}={}", name, value));
  pid_t pid = 0;
  const int number = posix_spawn(&pid, argv[0].c_str(), &actions, &attributes,
                                 PointersTo(argv).data(), PointersTo(env).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (number == 0) return pid;
  const char* fix = number == ENOENT    ? "; it, or the interpreter on its first line, is missing"
                    : number == EACCES  ? "; make it executable, with chmod +x"
                    : number == ENOEXEC ? "; a script needs a #! line"
                                        : "";
  return Error{Code::kUnavailable,
               SystemError(number, "cannot run " + Printable(argv[0])).message + fix};
}

// Its stderr may come from a sandbox.
std::string OnOneLine(std::string text) {
  text.erase(text.find_last_not_of(" \r\n") + 1);
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos;) text.replace(at, 1, "; ");
  return Printable(text);
}

}  // namespace

ProviderInvocation ProviderInvocation::Of(const Provider& provider,
                                          const std::filesystem::path& programs, Variables env,
                                          std::string_view owner, std::string verb,
                                          const JsonFields& more) {
  JsonFields fields = {{"version", std::to_string(kProtocolVersion)},
                       {"kind", JsonText(provider.kind)},
                       {"options", provider.options},
                       {"owner", JsonText(owner)}};
  fields.insert(fields.end(), more.begin(), more.end());
  return {.program = provider.plugin.empty() ? programs / "bulkhead-provider"
                                             : std::filesystem::path(provider.plugin),
          .verb = std::move(verb),
          .env = std::move(env),
          .request = JsonObject(fields) + '\n'};
}

Result<ProviderProgram> ProviderProgram::Start(const ProviderInvocation& invocation) {
  BH_ASSIGN(Ends input, OpenEnds(invocation.streams ? Way::kBoth : Way::kToProgram));
  BH_ASSIGN(Ends output, invocation.streams ? Ends() : OpenEnds(Way::kFromProgram));
  BH_ASSIGN(Ends errors, OpenEnds(Way::kFromProgram));
  ProviderProgram program;
  program.verb_ = invocation.verb;
  const Fd& its_output = invocation.streams ? input.theirs : output.theirs;
  BH_ASSIGN(program.pid_,
            SpawnProvider(invocation, {input.theirs.get(), its_output.get(), errors.theirs.get()}));
  program.process_.Reset(static_cast<int>(syscall(SYS_pidfd_open, program.pid_, 0)));
  Result<void> started = program.process_ ? Result<void>() : FailErrno("cannot watch a provider");
  if (started && invocation.spawned) invocation.spawned(program.pid_);
  // Its end is still open here, so this raises no SIGPIPE.
  const std::string& request = invocation.request;
  if (started && write(input.ours.get(), request.data(), request.size()) != std::ssize(request)) {
    started = Fail(Code::kTooLarge, "its options and mounts take over {}", FormatSize(kPipeSize));
  }
  if (!started) {
    program.Kill();
    waitpid(program.pid_, nullptr, 0);
    return started.error();
  }
  if (invocation.streams) program.stream_ = std::move(input.ours);
  program.output_ = std::move(output.ours);
  program.errors_ = std::move(errors.ours);
  return program;
}

bool ProviderProgram::Gather(int fd) {
  std::array<char, kPipeSize> buffer;
  const ssize_t count = read(fd, buffer.data(), buffer.size());
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  if (fd == output()) {
    if (answer_.size() <= kLongestAnswer) answer_.append(buffer.data(), count);
    return true;
  }
  complaint_.append(buffer.data(), count);
  if (complaint_.size() > kLongestComplaint) {
    complaint_ = "..." + std::string(LastBytes(complaint_, kLongestComplaint));
  }
  return true;
}

void ProviderProgram::Kill() const { kill(-pid_, SIGKILL); }

Result<std::string> ProviderProgram::Conclude() {
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  // What it has left running may hold the pipes open, so their ends are not waited for.
  if (output_) Gather(output());
  Gather(errors());
  const std::string said = OnOneLine(complaint_);
  if (WIFSIGNALED(status)) {
    return Fail(Code::kDead, "`{}` was killed by signal {}{}{}", verb_, WTERMSIG(status),
                said.empty() ? "" : ": ", said);
  }
  const int code = WEXITSTATUS(status);
  if (code == 0 && answer_.size() > kLongestAnswer) {
    return Fail(Code::kFailed, "its answer to `{}` is over {}", verb_, FormatSize(kLongestAnswer));
  }
  if (code == 0) return std::move(answer_);
  return Error{code == kExitDown   ? Code::kUnavailable
               : code == kExitGone ? Code::kGone
                                   : Code::kFailed,
               said.empty() ? Format("`{}` exited with code {}", verb_, code) : said};
}

Result<std::string> ProviderProgram::Await(Duration timeout) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + timeout;
  std::array<pollfd, 3> ready = {{{output(), POLLIN}, {errors(), POLLIN}, {process(), POLLIN}}};
  while (ready[2].revents == 0) {
    const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
    if (left <= Duration::zero()) {
      Kill();
      static_cast<void>(Conclude());
      return Overran(verb_, timeout);
    }
    poll(ready.data(), ready.size(), static_cast<int>(left.count()));
    for (pollfd* pipe : {&ready.at(0), &ready.at(1)}) {
      if (pipe->revents != 0 && !Gather(pipe->fd)) pipe->fd = -1;
    }
  }
  return Conclude();
}

Error Overran(std::string_view verb, Duration timeout) {
  return Fail(Code::kUnavailable, "`{}` did not finish within {}", verb, FormatDuration(timeout));
}

Error WithoutKeys(Error error, const Variables& env) {
  constexpr size_t kShortestKey = 8;  // A shorter value is more likely a word of any message.
  for (const auto& [name, value] : env) {
    if (name == "PATH" || name == "HOME" || value.size() < kShortestKey) continue;
    for (size_t at = 0; (at = error.message.find(value, at)) != std::string::npos;) {
      error.message.replace(at, value.size(), '$' + name);
      at += name.size() + 1;
    }
  }
  return error;
}

}  // namespace bulkhead::providers
