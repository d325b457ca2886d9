#pragma once

// Hosts, URLs and addresses, as services write them.

#include <string>
#include <string_view>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// An item of `hosts`: "pypi.org", "*.pypi.org:8443", "[::1]:80", or "*" for any host.
Result<Endpoint> ParseHost(std::string_view text);
// "db.example.org:5432"
Result<Endpoint> ParseHostAndPort(std::string_view text);
// "https://api.example.org/v1". The error never repeats a password or a query.
Result<Url> ParseUrl(std::string_view text);
// "10.0.0.5", "10.0.0.0/8" or "fd00::/8", in its shortest spelling.
Result<std::string> ParseAddressRange(std::string_view text);

// Whether it is `localhost` or a loopback address. No name is resolved.
bool IsLoopback(const Endpoint& endpoint);

// Whether it has no line break or other control character, but for tab.
bool FitsHeader(std::string_view value);

std::string ToString(const Endpoint& endpoint);
std::string ToString(const Url& url);

}  // namespace bulkhead::topologies
