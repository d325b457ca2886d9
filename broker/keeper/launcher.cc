#include "broker/keeper/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <thread>

#include <algorithm>
#include <string_view>
#include "base/format.h"
#include "base/process.h"
#include "base/units.h"
#include "broker/keeper/keeper.h"

namespace bulkhead::client {
namespace {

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

using Clock = std::chrono::steady_clock;

constexpr Duration kPollInterval{3};

// Returns an empty Fd while a keeper, or a command that is starting one, has the lock.
Result<Fd> TryKeeperLock(const Home& home) {
  BH_ASSIGN(Fd lock, Open(home.keeper_lock(), O_RDONLY | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) return Fd();
  return FailErrno("cannot lock {}", home.keeper_lock().native());
}

// Returns the pipe on which the keeper reports a failure. Empty when there already is a keeper.
Result<Fd> StartKeeper(const Home& home, const std::filesystem::path& program) {
  BH_ASSIGN(const Fd lock, TryKeeperLock(home));
  if (!lock) return Fd();
  BH_ASSIGN(Pipe report, MakePipe());
  BH_ASSIGN(const pid_t pid, SpawnApart(home, program, {std::string(kKeeperName)},
                                        {lock.get(), report.write.get(), kDevNull}));
  // The child forks and exits at once, so that the keeper is not this process's child.
  WaitForChild(pid);
  return std::move(report.read);
}

}  // namespace

Result<Launcher> Launcher::Find() {
  BH_ASSIGN(Home home, Home::Open());
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return SystemError(error.value(), "cannot find this program through /proc/self/exe");
  return Launcher(std::move(home), self.parent_path());
}

Result<Launcher> Launcher::FindBeside(std::filesystem::path program) {
  BH_ASSIGN(Home home, Home::Open());
  if (program.empty()) {
    program = FindOnPath("bulkhead", SearchPath(""));
    if (program.empty()) {
      return Error{Code::kUnavailable,
                   "`bulkhead` is not on PATH; add its folder, or give its path as `program`"};
    }
  }
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(program, error);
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

Result<pid_t> SpawnApart(const Home& home, const std::filesystem::path& program,
                         std::vector<std::string> argv, const std::array<int, 3>& streams) {
  return Spawn({.program = program,
                .argv = std::move(argv),
                .env = EnvironmentFor(home),
                .fds = {streams.begin(), streams.end()},
                .folder = "/"});
}

}  // namespace bulkhead::client
