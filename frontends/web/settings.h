#pragma once

// The options of `bulkhead web`, read and checked.

#include <map>
#include <string>
#include <vector>

#include "base/cli/command.h"
#include "base/limits.h"
#include "base/path.h"
#include "broker/home/home.h"
#include "broker/secrets/secrets.h"

namespace bulkhead::web {

// A host and perhaps a port, as in a Host header. An IPv6 address keeps its brackets.
struct Authority {
  static std::optional<Authority> Parse(std::string_view text);

  bool IsAddress() const;
  std::string bare_host() const;  // Without brackets.

  std::string host;  // In lower case.
  std::string port;
};

// What the administrator chose.
struct WebSettings {
  // Checks all that it can, and makes the token's file if there is none.
  static Result<WebSettings> From(const cli::Arguments& arguments, const Home& home);

  // An unknown host name may be one that a stranger's page has pointed at this machine.
  bool KnowsHost(const Authority& authority) const;
  bool AllowsOrigin(std::string_view origin) const;
  std::string_view scheme() const { return certificate ? "https" : "http"; }

  Authority listen;
  std::string token;
  std::optional<std::string> certificate;
  std::string key;
  std::vector<std::string> hosts;
  std::vector<std::string> origins;  // One that ends in ":*" stands for every port.
  std::string preview_domain = "localhost";
  std::map<std::string, fs::path> topologies;
  secrets::Secrets secrets;
  std::vector<fs::path> secret_files;
  uint64_t max_sessions = 128;
  uint64_t max_connections = 512;
  uint64_t max_request = 2 * kMiB;
  uint64_t max_upload = kGiB;
  Duration client_timeout = std::chrono::seconds(60);
  Limits limits;  // The broker's.
};

}  // namespace bulkhead::web
