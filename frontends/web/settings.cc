#include "frontends/web/settings.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/home/config.h"
#include "broker/secrets/dotenv.h"
#include "topologies/reader.h"

namespace bulkhead::web {
namespace {

constexpr size_t kShortestToken = 20;

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || punctuation.find(letter) != std::string_view::npos;
  });
}

bool IsPort(std::string_view text) {
  return !text.empty() && text.size() <= 5 &&
         text.find_first_not_of("0123456789") == std::string_view::npos &&
         std::stoi(std::string(text)) <= UINT16_MAX;
}

// It is kept so that links, and the tokens that were minted with it, outlast a restart.
Result<std::string> LoadToken(const fs::path& path) {
  Result<Fd> file = Open(path, O_RDWR | O_CREAT);
  if (!file && fs::exists(path)) file = Open(path, O_RDONLY);
  BH_TRY(file);
  flock(file->get(), LOCK_EX);  // Two servers may start at once.
  BH_ASSIGN(std::string token, ReadAll(file->get(), kKiB));
  if (token.empty()) {
    token = RandomHex(24);
    BH_TRY(WriteAll(file->get(), token + '\n'));
  }
  token.erase(token.find_last_not_of(" \r\n") + 1);
  if (token.size() >= kShortestToken && IsMadeOf(token, "-_")) return token;
  return Fail(Code::kInvalid,
              "the token in {} must be {} or more letters, digits, - and _; remove the file to "
              "have one made",
              Printable(path.native()), kShortestToken);
}

Result<std::string> ParseHostName(std::string_view option, const std::string& text) {
  const std::optional<Authority> parsed = Authority::Parse(text);
  if (parsed && parsed->port.empty()) return parsed->host;
  return Fail(Code::kInvalid, "{} takes a name such as example.org, not \"{}\"", option,
              Excerpt(text));
}

Result<std::string> ParseOrigin(const std::string& text) {
  std::string origin = topologies::LowerCase(text);
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (!origin.starts_with(scheme)) continue;
    std::string_view rest = std::string_view(origin).substr(scheme.size());
    if (rest.ends_with(":*")) rest.remove_suffix(2);
    if (Authority::Parse(rest)) return origin;
  }
  return Fail(Code::kInvalid,
              "--allow-origin takes an origin with no path, such as https://example.org or "
              "http://localhost:*, not \"{}\"",
              Excerpt(text));
}

Result<void> ReadAddresses(const cli::Arguments& arguments, WebSettings& settings) {
  const std::string listen = arguments.Find("--listen").value_or("127.0.0.1:7420");
  settings.listen = Authority::Parse(listen).value_or(Authority());
  if (settings.listen.port.empty()) {
    return Fail(Code::kInvalid, "--listen takes HOST:PORT, such as 127.0.0.1:7420, not \"{}\"",
                Excerpt(listen));
  }
  for (const std::string& host : arguments.List("--host")) {
    BH_ASSIGN(settings.hosts.emplace_back(), ParseHostName("--host", host));
  }
  for (const std::string& origin : arguments.List("--allow-origin")) {
    BH_ASSIGN(settings.origins.emplace_back(), ParseOrigin(origin));
  }
  if (const auto domain = arguments.Find("--preview-domain")) {
    BH_ASSIGN(settings.preview_domain, ParseHostName("--preview-domain", *domain));
  }
  settings.certificate = arguments.Find("--tls-cert");
  if (!settings.certificate && arguments.Has("--tls-key")) {
    return Error{Code::kInvalid, "--tls-key needs --tls-cert"};
  }
  settings.key = arguments.Find("--tls-key").value_or(settings.certificate.value_or(""));
  return {};
}

Result<void> ReadCaps(const cli::Arguments& arguments, WebSettings& settings) {
  for (auto [name, cap] : {std::pair("--max-sessions", &settings.max_sessions),
                           std::pair("--max-connections", &settings.max_connections)}) {
    BH_ASSIGN(const std::optional<uint64_t> number, arguments.FindNumber(name));
    if (number == 0U) return Fail(Code::kInvalid, "{} must be 1 or more", name);
    *cap = number.value_or(*cap);
  }
  for (auto [name, cap] : {std::pair("--max-request", &settings.max_request),
                           std::pair("--max-upload", &settings.max_upload)}) {
    if (!arguments.Has(name)) continue;
    const Result<uint64_t> size = ParseSize(arguments.Text(name));
    if (!size) return Fail(Code::kInvalid, "{}: {}", name, size.error().message);
    if (*size == 0) return Fail(Code::kInvalid, "{} must be 1 or more", name);
    *cap = *size;
  }
  BH_ASSIGN(const auto timeout, arguments.FindDuration("--client-timeout"));
  settings.client_timeout = timeout.value_or(settings.client_timeout);
  if (settings.client_timeout >= std::chrono::seconds(1)) return {};
  return Error{Code::kInvalid, "--client-timeout must be 1s or more"};
}

Result<void> ReadTopologies(const cli::Arguments& arguments, WebSettings& settings) {
  for (const std::string& given : arguments.List("--topology")) {
    const size_t equals = given.find('=');
    const bool named = equals != std::string::npos && topologies::IsName(given.substr(0, equals));
    // It is read in full at each start, since only then are its params known.
    BH_ASSIGN(const topologies::Source source,
              topologies::LoadSource(given.substr(named ? equals + 1 : 0), settings.limits));
    const std::string name =
        named ? given.substr(0, equals) : topologies::MakeName(source.path.stem().native());
    if (!settings.topologies.emplace(name, source.path).second) {
      return Fail(Code::kInvalid, "two topologies are called {}; write --topology NAME=FILE", name);
    }
  }
  for (const std::string& path : arguments.List("--secrets")) {
    BH_ASSIGN(const secrets::Secrets file, secrets::ReadDotenv(path));
    for (const auto& [name, value] : file) {
      if (!value.empty()) settings.secrets[name] = value;
    }
    std::error_code error;  // A pipe has no path.
    const fs::path real = fs::canonical(path, error);
    if (!error) settings.secret_files.push_back(real);
  }
  return {};
}

}  // namespace

std::optional<Authority> Authority::Parse(std::string_view text) {
  Authority authority;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']')) {
    authority.port = text.substr(colon + 1);
    if (!IsPort(authority.port)) return std::nullopt;
    text = text.substr(0, colon);
  }
  authority.host = topologies::LowerCase(text);
  if (IsMadeOf(authority.host, "-._") || authority.IsAddress()) return authority;
  return std::nullopt;
}

std::string Authority::bare_host() const {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

bool Authority::IsAddress() const {
  in6_addr address{};
  return inet_pton(host.starts_with('[') ? AF_INET6 : AF_INET, bare_host().c_str(), &address) == 1;
}

Result<WebSettings> WebSettings::From(const cli::Arguments& arguments, const Home& home) {
  WebSettings settings;
  BH_ASSIGN(const Config config, LoadConfig());
  settings.limits = config.limits;
  BH_TRY(ReadAddresses(arguments, settings));
  BH_TRY(ReadCaps(arguments, settings));
  BH_TRY(ReadTopologies(arguments, settings));
  const std::optional<std::string> token_file = arguments.Find("--token-file");
  BH_ASSIGN(settings.token, LoadToken(token_file.value_or(home.web_token())));
  std::error_code error;
  const fs::path real = fs::canonical(token_file.value_or(""), error);
  if (!error) settings.secret_files.push_back(real);
  return settings;
}

bool WebSettings::KnowsHost(const Authority& authority) const {
  return authority.IsAddress() || authority.host == "localhost" || authority.host == listen.host ||
         std::find(hosts.begin(), hosts.end(), authority.host) != hosts.end();
}

bool WebSettings::AllowsOrigin(std::string_view origin) const {
  return std::any_of(origins.begin(), origins.end(), [&](std::string_view allowed) {
    if (!allowed.ends_with(":*")) return origin == allowed;
    allowed.remove_suffix(1);
    return origin == allowed.substr(0, allowed.size() - 1) ||
           (origin.starts_with(allowed) && IsPort(origin.substr(allowed.size())));
  });
}

}  // namespace bulkhead::web
