#include "broker/keeper/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>

#include "base/format.h"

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

std::vector<char*> PointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Result<Pipe> Pipe::Open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<pid_t> SpawnApart(const Home& home, const std::filesystem::path& program,
                         std::vector<std::string> argv, const std::array<int, 3>& streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; const int stream : streams) {
    if (stream == kNoStream) {
      posix_spawn_file_actions_addopen(&actions, fd++, "/dev/null", O_RDWR, 0);
    } else {
      posix_spawn_file_actions_adddup2(&actions, stream, fd++);
    }
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&actions, "/");

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> environment = EnvironmentFor(home);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &actions, &attributes,
                                PointersTo(argv).data(), PointersTo(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return SystemError(error, Format("cannot run {}", program.native()));
  return pid;
}

}  // namespace bulkhead::client
