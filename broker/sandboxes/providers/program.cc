#include "broker/sandboxes/providers/program.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/format.h"
#include "base/path.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/wire/json.h"

namespace bulkhead::providers {
namespace {

constexpr int kExitGone = 69;
constexpr int kExitDown = 75;
constexpr size_t kLongestAnswer = 4 * kMiB;
constexpr size_t kLongestComplaint = 1000;
constexpr size_t kPipeSize = 64 * kKiB;

// The fields that every request has.
struct CommonFields {
  int version = kProtocolVersion;
  std::string_view kind;
  wire::Body options;
  std::string_view owner;

  BH_FIELDS(version, kind, options, owner)
};

struct Ends {
  Fd ours;  // Never blocks.
  Fd theirs;
};

enum class Way { kToProgram, kFromProgram, kBoth };

Result<Ends> OpenEnds(Way way) {
  Ends ends;
  if (way == Way::kBoth) {
    BH_ASSIGN(SocketPair sockets, MakeSocketPair());
    ends = {std::move(sockets.ours), std::move(sockets.theirs)};
  } else {
    BH_ASSIGN(Pipe pipe, MakePipe());
    ends = {std::move(pipe.read), std::move(pipe.write)};
  }
  if (way == Way::kToProgram) std::swap(ends.ours, ends.theirs);
  fcntl(ends.ours.get(), F_SETFL, O_NONBLOCK);
  return ends;
}

Result<pid_t> SpawnProvider(const ProviderInvocation& invocation,
                            const std::array<int, 3>& streams) {
  SpawnOptions options{.argv = {invocation.program, invocation.verb},
                       .fds = {streams.begin(), streams.end()},
                       .folder = "/"};
  for (const auto& [name, value] : invocation.env)
    options.env.push_back(Format("{}={}", name, value));
  Result<pid_t> pid = Spawn(options);
  if (pid) return pid;
  const int number = pid.error().number;
  const char* fix = number == ENOENT    ? "; it, or the interpreter on its first line, is missing"
                    : number == EACCES  ? "; make it executable, with chmod +x"
                    : number == ENOEXEC ? "; a script needs a #! line"
                                        : "";
  return Error{Code::kUnavailable, pid.error().message + fix};
}

// Its stderr may come from a sandbox.
std::string OnOneLine(std::string text) {
  text.erase(text.find_last_not_of(" \r\n") + 1);
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos;) text.replace(at, 1, "; ");
  return Printable(text);
}

}  // namespace

ProviderInvocation ProviderInvocation::Of(const Provider& provider, const fs::path& programs,
                                          Variables env, std::string_view owner, std::string verb,
                                          const VerbFields& more) {
  // Options that do not parse, as from a damaged record, go as text for the program to refuse.
  const Result<wire::Body> options = cli::JsonToValue(provider.options);
  const CommonFields common{.kind = provider.kind,
                            .options = options ? *options : wire::Body::Of(provider.options),
                            .owner = owner};
  return {.program =
              provider.plugin.empty() ? programs / "bulkhead-provider" : fs::path(provider.plugin),
          .verb = std::move(verb),
          .env = std::move(env),
          .request = cli::ToJson(common, more) + '\n'};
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
  Result<Fd> process = Reworded(WatchProcess(program.pid_), "cannot watch a provider");
  Result<void> started = process ? Result<void>() : process.error();
  if (process) program.process_ = std::move(*process);
  if (started && invocation.spawned) invocation.spawned(program.pid_);
  // Its end is still open here, so this raises no SIGPIPE.
  const std::string& request = invocation.request;
  if (started && write(input.ours.get(), request.data(), request.size()) != std::ssize(request)) {
    started = Fail(Code::kTooLarge, "its options and mounts take over {}", FormatSize(kPipeSize));
  }
  if (!started) {
    program.Kill();
    WaitForChild(program.pid_);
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
  const int status = WaitForChild(pid_);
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
