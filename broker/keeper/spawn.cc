#include "broker/keeper/spawn.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>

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

}  // namespace

Result<pid_t> SpawnApart(const Home& home, const std::filesystem::path& program,
                         std::vector<std::string> argv, const std::array<int, 3>& streams) {
  return Spawn({.program = program,
                .argv = std::move(argv),
                .env = EnvironmentFor(home),
                .fds = {streams.begin(), streams.end()},
                .folder = "/"});
}

}  // namespace bulkhead::client
