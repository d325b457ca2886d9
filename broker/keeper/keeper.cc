#include "broker/keeper/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <tuple>

#include "base/format.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/home/config.h"

namespace bulkhead::client {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kLogLimit = 4 * kMiB;
constexpr size_t kStderrTailLimit = 8 * kKiB;
constexpr Duration kEarlyCrashWithin{500};
constexpr Duration kLockRetry{20};
constexpr Duration kPollInterval{3};

// What a broker, its libraries and the programs that it runs are configured by. It outlives the
// command that starts it and serves other commands' sessions, so it gets nothing else: any other
// variable may be a secret.
bool IsPassedOn(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"PATH",
                                                           "HOME",
                                                           "USER",
                                                           "LOGNAME",
                                                           "TMPDIR",
                                                           "TZ",
                                                           "LANG",
                                                           "LC_ALL",
                                                           "LC_CTYPE",
                                                           "XDG_CONFIG_HOME",
                                                           "XDG_DATA_HOME",
                                                           "XDG_CACHE_HOME",
                                                           "XDG_RUNTIME_DIR",
                                                           "DBUS_SESSION_BUS_ADDRESS",
                                                           "SSL_CERT_FILE",
                                                           "SSL_CERT_DIR",
                                                           "HTTP_PROXY",
                                                           "HTTPS_PROXY",
                                                           "NO_PROXY",
                                                           "http_proxy",
                                                           "https_proxy",
                                                           "no_proxy",
                                                           "REGISTRY_AUTH_FILE",
                                                           "DOCKER_CONFIG",
                                                           "CONTAINERS_REGISTRIES_CONF",
                                                           "LD_LIBRARY_PATH",
                                                           "LD_PRELOAD"});
  // These tell a registry's credential helper where to look, and hold no key themselves.
  constexpr auto kOfHelpers = std::to_array<std::string_view>(
      {"AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE",
       "AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG",
       "GOOGLE_APPLICATION_CREDENTIALS", "GNUPGHOME", "PASSWORD_STORE_DIR"});
  return std::ranges::find(kNames, name) != kNames.end() ||
         std::ranges::find(kOfHelpers, name) != kOfHelpers.end() || name.ends_with("SAN_OPTIONS");
}

std::vector<std::string> EnvironmentFor(const Home& home) {
  // The program runs in /, where a relative BULKHEAD_HOME would be another folder.
  std::vector<std::string> environment = {"BULKHEAD_HOME=" + home.root().native()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (IsPassedOn(text.substr(0, text.find('=')))) environment.emplace_back(text);
  }
  return environment;
}

// Returns an empty Fd while a keeper, or a command that is starting one, has the lock.
Result<Fd> TryKeeperLock(const Home& home) {
  BH_ASSIGN(Fd lock, Open(home.keeper_lock(), O_RDONLY | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) return Fd();
  return FailErrno("cannot lock {}", home.keeper_lock().native());
}

// Returns the pipe on which the keeper reports a failure. Empty when there already is a keeper.
Result<Fd> StartKeeper(const Home& home, const fs::path& program) {
  BH_ASSIGN(const Fd lock, TryKeeperLock(home));
  if (!lock) return Fd();
  BH_ASSIGN(Pipe report, MakePipe());
  BH_ASSIGN(const pid_t pid, SpawnApart(home, program, {std::string(kKeeperName)},
                                        {lock.get(), report.write.get(), kDevNull}));
  // The child forks and exits at once, so that the keeper is not this process's child.
  WaitForChild(pid);
  return std::move(report.read);
}

// How one broker ended.
struct BrokerExit {
  bool ExitedWith(int code) const { return WIFEXITED(status) && WEXITSTATUS(status) == code; }
  std::string How() const {
    if (WIFEXITED(status)) return Format("exited with code {}", WEXITSTATUS(status));
    return Format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }

  int status = 0;
  std::string stderr_tail;
};

// Tells the command that started the keeper, if it is still waiting. Only the first report counts.
void Report(std::string_view why) {
  while (why.ends_with('\n')) why.remove_suffix(1);
  std::ignore = WriteAll(STDOUT_FILENO, why);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

class Keeper {
 public:
  Keeper(Launcher launcher, Fd signals)
      : launcher_(std::move(launcher)),
        signals_(std::move(signals)),
        log_(launcher_.home().broker_log(), kLogLimit) {}

  Result<void> Keep() {
    for (int early_crashes = 0; !stopping_;) {
      const auto started = Clock::now();
      const Result<BrokerExit> ran = RunBrokerOnceUnlocked();
      // The host may be out of processes for a moment, and running agents need a broker.
      if (!ran && has_run_ && launcher_.SessionsLive()) {
        Pause(RestartDelay(++early_crashes));
        continue;
      }
      BH_TRY(ran);
      const BrokerExit& ending = *ran;
      has_run_ = true;
      if (stopping_ || ending.ExitedWith(0) || ending.ExitedWith(kBrokerLockTaken)) break;
      if (ending.ExitedWith(kBrokerCannotStart) && !ending.stderr_tail.empty()) {
        return Error{Code::kFailed, ending.stderr_tail};
      }
      const bool again = launcher_.SessionsLive();
      Log(Format("{}: the broker {}{}", kKeeperName, ending.How(),
                 again ? "; starting it again" : ""));
      Report(Format("it {}\n{}", ending.How(), ending.stderr_tail));
      if (!again) break;
      early_crashes = Clock::now() - started < kEarlyCrashWithin ? early_crashes + 1 : 0;
      Pause(RestartDelay(early_crashes));
    }
    return {};
  }

 private:
  void Log(const std::string& line) {
    const Result<Config> config = LoadConfig();
    const bool json = config && config->log_format == LogFormat::kJson;
    log_.Append(json ? JsonLogLine("error", line) : line + '\n');
  }

  // If the home's lock is taken but no broker listens, its holder is starting or leaving, so try
  // again.
  Result<BrokerExit> RunBrokerOnceUnlocked() {
    const auto deadline = Clock::now() + kLaunchTimeout;
    while (true) {
      BH_ASSIGN(BrokerExit ending, RunBroker());
      if (!ending.ExitedWith(kBrokerLockTaken)) return ending;
      Pause(kLockRetry);
      if (stopping_ || launcher_.BrokerListens() || Clock::now() > deadline) return ending;
    }
  }

  // The broker's stderr is a pipe, so that its errors reach the user even when the disk is full.
  Result<BrokerExit> RunBroker() {
    BH_ASSIGN(Pipe output, MakePipe());
    const fs::path program = launcher_.broker_program();
    BH_ASSIGN(const pid_t pid, SpawnApart(launcher_.home(), program, {program, "--on-demand"},
                                          {kDevNull, kDevNull, output.write.get()}));
    fcntl(output.read.get(), F_SETFL, O_NONBLOCK);
    BrokerExit ending;
    while (waitpid(pid, &ending.status, WNOHANG) == 0) {
      std::array<pollfd, 2> ready{{{output.read.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}}};
      poll(ready.data(), ready.size(), -1);
      CopyOutput(output.read, ending.stderr_tail);
      if (TakeSignals()) kill(pid, SIGTERM);
    }
    CopyOutput(output.read, ending.stderr_tail);
    return ending;
  }

  // One read of the pipe's capacity empties the pipe.
  void CopyOutput(const Fd& output, std::string& stderr_tail) {
    std::string chunk(fcntl(output.get(), F_GETPIPE_SZ), '\0');
    const ssize_t count = read(output.get(), chunk.data(), chunk.size());
    if (count <= 0) return;
    chunk.resize(count);
    log_.Append(chunk);
    stderr_tail += chunk;
    stderr_tail = std::string(LastBytes(stderr_tail, kStderrTailLimit));
  }

  // Reads the pending signals, and returns whether one of them told the keeper to stop.
  bool TakeSignals() {
    bool told = false;
    for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) > 0;) {
      told |= info.ssi_signo != SIGCHLD;
    }
    stopping_ |= told;
    return told;
  }

  void Pause(Duration delay) {
    if (TakeSignals()) return;
    pollfd signalled{signals_.get(), POLLIN, 0};
    poll(&signalled, 1, static_cast<int>(delay.count()));
    TakeSignals();
  }

  Launcher launcher_;
  Fd signals_;
  BoundedLog log_;
  bool stopping_ = false;
  bool has_run_ = false;
};

Result<void> DetachAndKeep() {
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot fork");
  if (child > 0) return {};
  prctl(PR_SET_NAME, std::string(kKeeperName).c_str());
  umask(S_IWGRP | S_IWOTH);  // Sessions must not depend on which command came first.
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&taken, number);
  sigprocmask(SIG_BLOCK, &taken, nullptr);
  Fd signals(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) return FailErrno("cannot watch for signals");
  BH_ASSIGN(Launcher launcher, Launcher::Find());
  return Keeper(std::move(launcher), std::move(signals)).Keep();
}

}  // namespace

Result<Launcher> Launcher::Find() {
  BH_ASSIGN(Home home, Home::Open());
  std::error_code error;
  const fs::path self = fs::read_symlink("/proc/self/exe", error);
  if (error) return SystemError(error.value(), "cannot find this program through /proc/self/exe");
  return Launcher(std::move(home), self.parent_path());
}

Result<Launcher> Launcher::FindBeside(fs::path program) {
  BH_ASSIGN(Home home, Home::Open());
  if (program.empty()) {
    program = FindOnPath("bulkhead", SearchPath(""));
    if (program.empty()) {
      return Error{Code::kUnavailable,
                   "`bulkhead` is not on PATH; add its folder, or give its path as `program`"};
    }
  }
  std::error_code error;
  const fs::path real = fs::canonical(program, error);
  if (error) return SystemError(error.value(), "cannot find the program " + program.native());
  return Launcher(std::move(home), real.parent_path());
}

bool Launcher::BrokerListens() const { return ConnectUnix(home_.control_socket()).ok(); }

bool Launcher::SessionsLive() const { return access(home_.sessions_live().c_str(), F_OK) == 0; }

Result<void> Launcher::EnsureBroker() const {
  const auto deadline = Clock::now() + kLaunchTimeout;
  Fd report;
  while (!BrokerListens()) {
    if (Clock::now() > deadline) {
      return Fail(Code::kUnavailable, "no broker has started in {}; see {}",
                  FormatDuration(kLaunchTimeout), home_.broker_log().native());
    }
    // Tried again and again, since the keeper that has the lock may be on its way out.
    if (!report) {
      BH_ASSIGN(report, StartKeeper(home_, programs_ / "bulkhead"));
    }
    pollfd reported{report.get(), POLLIN, 0};
    if (poll(&reported, 1, kPollInterval.count()) <= 0) continue;
    BH_ASSIGN(const std::string words, ReadAll(report.get(), kMiB));
    if (!words.empty()) return Fail(Code::kUnavailable, "the broker cannot start: {}", words);
    report.Reset();
  }
  return {};
}

void Launcher::AwaitKeeperExit() const {
  // A keeper leaves within moments of its broker, so one that stays is starting another.
  const auto deadline = Clock::now() + std::chrono::seconds(2);
  while (Clock::now() < deadline && !BrokerListens()) {
    if (const Result<Fd> lock = TryKeeperLock(home_); !lock || *lock) return;
    std::this_thread::sleep_for(kPollInterval);
  }
}

Result<pid_t> SpawnApart(const Home& home, const fs::path& program, std::vector<std::string> argv,
                         const std::array<int, 3>& streams) {
  return Spawn({.program = program,
                .argv = std::move(argv),
                .env = EnvironmentFor(home),
                .fds = {streams.begin(), streams.end()},
                .folder = "/"});
}

int KeeperMain() {
  const Result<void> kept = DetachAndKeep();
  if (!kept) Report(kept.error().message);
  return kept ? 0 : 1;
}

Duration RestartDelay(int early_crashes) {
  constexpr int kUndelayed = 3;
  constexpr int kDoublings = 4;
  if (early_crashes <= kUndelayed) return {};
  return Duration(25 << std::min(early_crashes - kUndelayed - 1, kDoublings));
}

void BoundedLog::Append(std::string_view text) {
  std::error_code error;
  const uint64_t size = fs::file_size(path_, error);
  if (!error && size + text.size() > limit_) {
    fs::rename(path_, path_.native() + ".1", error);
  }
  // Opened each time, so that the user may delete it.
  if (const Result<Fd> file = Open(path_, O_WRONLY | O_CREAT | O_APPEND)) {
    std::ignore = WriteAll(file->get(), text);
  }
}

}  // namespace bulkhead::client
