#include "broker/sandboxes/imports/registry.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "base/encodings.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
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
  const fs::path path = is_named ? folder : fs::path(home) / ".docker";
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

// skopeo reads Docker's config.json, but not a login that it leaves to a `credsStore`. If that is
// where the login for `registry` is, this fetches it, and gives the text of a config.json that has
// it in place. `env` is for the store's helper. A helper that fails is reported through `meter`,
// since the image may be public.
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

constexpr std::string_view kScheme = "docker://";
constexpr const char* kLayout = "layout";

// How much skopeo has fetched. Files come and go while they are counted.
uint64_t SizeOf(const fs::path& folder) {
  uint64_t total = 0;
  for (const std::string& name : NamesIn(folder)) {
    std::error_code error;
    const uint64_t size = fs::file_size(folder / name, error);
    total += error ? SizeOf(folder / name) : size;
  }
  return total;
}

// skopeo refuses a tag together with a digest. As in Docker, the digest decides.
std::string WithoutTagIfPinned(std::string reference) {
  const size_t at = reference.find('@');
  if (at == std::string::npos) return reference;
  const size_t colon = reference.find(':', reference.rfind('/', at));
  if (colon < at) reference.erase(colon, at - colon);
  return reference;
}

// The first part of a name is a registry only if it looks like a host.
std::string RegistryOf(const std::string& reference) {
  const size_t slash = reference.find('/', kScheme.size());
  const std::string first = reference.substr(kScheme.size(), slash - kScheme.size());
  const bool is_host = first == "localhost" || first.find_first_of(".:") != std::string::npos;
  return slash != std::string::npos && is_host ? first : "docker.io";
}

// The config is a private file in `scratch`, and goes with that.
Result<void> AddDockerLogin(const std::string& reference, const fs::path& scratch,
                            HostProgram& skopeo, ImportMeter& meter) {
  BH_ASSIGN(const std::optional<std::string> config,
            DockerConfigWithLogin(RegistryOf(reference), skopeo.env, meter));
  if (!config) return {};
  BH_TRY(ReplaceFile(scratch / "config.json", *config, /*sync=*/false));
  std::erase_if(skopeo.env, [](const auto& entry) { return entry.starts_with("DOCKER_CONFIG="); });
  skopeo.env.push_back("DOCKER_CONFIG=" + scratch.native());
  return {};
}

}  // namespace

bool IsOnLoopback(const std::string& reference) {
  const size_t slash = reference.find('/', kScheme.size());
  if (!reference.starts_with(kScheme) || slash == std::string::npos) return false;
  const std::string registry = reference.substr(kScheme.size(), slash - kScheme.size());
  const size_t colon = registry.find(':');
  if (colon != std::string::npos &&
      registry.find_first_not_of("0123456789", colon + 1) != std::string::npos) {
    return false;
  }
  const std::string host = registry.substr(0, colon);
  in_addr address{};
  return host == "localhost" || (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
                                 ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

Result<fs::path> Pull(const std::string& reference, const fs::path& scratch, const ImportJob& job) {
  if (!reference.starts_with(kScheme)) {
    return Fail(Code::kInvalid, "an image in a registry begins with {}", kScheme);
  }
  // The layout is named from within `scratch`, since skopeo takes a colon in a path for a tag.
  HostProgram skopeo{.argv = {"skopeo", "--tmpdir", scratch, "copy", "--quiet",
                              "--remove-signatures", "--retry-times", "3"},
                     .folder = scratch};
  if (IsOnLoopback(reference)) skopeo.argv.emplace_back("--src-tls-verify=false");
  skopeo.argv.insert(skopeo.argv.end(),
                     {WithoutTagIfPinned(reference), Format("oci:{}:image", kLayout)});
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    skopeo.env.emplace_back(*variable);
  }

  ImportMeter meter(job);
  BH_TRY(AddDockerLogin(reference, scratch, skopeo, meter));
  meter.Begin("pulling " + reference);
  uint64_t counted = 0;
  BH_TRY(Run(skopeo, [&]() -> Result<void> {
    const uint64_t more = std::max(SizeOf(scratch), counted) - counted;
    counted += more;
    BH_TRY(meter.Charge(0, more));
    return meter.Advance(more);
  }));
  return scratch / kLayout;
}

}  // namespace bulkhead::imports
