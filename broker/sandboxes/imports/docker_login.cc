#include "broker/sandboxes/imports/docker_login.h"

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/encodings.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/imports/host_program.h"

namespace bulkhead::imports {
namespace {

// Empty unless `object` is one, and has text under `key`.
std::string TextAt(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Gives null if there is no config that can be read.
nlohmann::json ReadDockerConfig() {
  const char* folder = std::getenv("DOCKER_CONFIG");
  const char* home = std::getenv("HOME");
  const bool is_named = folder != nullptr && *folder != '\0';
  if (!is_named && home == nullptr) return nullptr;
  const std::filesystem::path path = is_named ? folder : std::filesystem::path(home) / ".docker";
  const Result<std::string> text = ReadFile(path / "config.json", kMiB);
  return text ? nlohmann::json::parse(*text, nullptr, false) : nlohmann::json();
}

// An entry of `auths`, from what a credential helper answered.
nlohmann::json AuthEntry(const nlohmann::json& login) {
  const std::string user = TextAt(login, "Username");
  const std::string secret = TextAt(login, "Secret");
  if (user == "<token>") return {{"auth", ToBase64(user + ':')}, {"identitytoken", secret}};
  return {{"auth", ToBase64(user + ':' + secret)}};
}

}  // namespace

Result<std::optional<std::string>> DockerConfigWithLogin(const std::string& registry,
                                                         const std::vector<std::string>& env,
                                                         ImportMeter& meter) {
  nlohmann::json config = ReadDockerConfig();
  const std::string store = TextAt(config, "credsStore");
  const std::string server = registry == "docker.io" ? "https://index.docker.io/v1/" : registry;
  // `docker login` leaves an empty entry for each server whose login is in the store.
  if (store.empty() || !config["auths"].contains(server) ||
      !TextAt(config["auths"][server], "auth").empty()) {
    return std::optional<std::string>();
  }
  const HostProgram helper{
      .argv = {"sh", "-c", R"(printf %s "$1" | "$0" get)", "docker-credential-" + store, server},
      .env = env};
  const Result<std::string> answer = Run(helper, [&] { return meter.Advance(0); });
  BH_TRY(meter.Advance(0));
  const nlohmann::json login = nlohmann::json::parse(answer ? *answer : "", nullptr, false);
  if (TextAt(login, "Secret").empty()) {
    meter.Begin(Format("docker-credential-{} gave no login for {}; going on without it",
                       Excerpt(store), registry));
    return std::optional<std::string>();
  }
  config["auths"][server] = AuthEntry(login);
  return std::optional(config.dump());
}

}  // namespace bulkhead::imports
