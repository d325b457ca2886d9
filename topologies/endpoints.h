#pragma once

// Parses and prints the hosts, URLs and addresses that a topology's services name.

#include <string>
#include <string_view>

#include "base/result.h"
#include "topologies/model.h"

namespace bulkhead::topologies {

// Parses an item of `hosts`: "pypi.org", "*.pypi.org:8443", "[::1]:80", or "*" for any host.
Result<Endpoint> ParseHost(std::string_view text);
// Parses text such as "db.example.org:5432".
Result<Endpoint> ParseHostAndPort(std::string_view text);
// Parses text such as "https://api.example.org/v1". The error never quotes a password or a query.
Result<Url> ParseUrl(std::string_view text);
// Parses "10.0.0.5", "10.0.0.0/8" or "fd00::/8", and returns its shortest spelling.
Result<std::string> ParseAddressRange(std::string_view text);

// Whether the host is `localhost` or a loopback address. No name is resolved.
bool IsLoopback(const Endpoint& endpoint);

// Whether an HTTP header can hold `value`: it has no control character other than tab.
bool FitsHeader(std::string_view value);

std::string ToString(const Endpoint& endpoint);
std::string ToString(const Url& url);

}  // namespace bulkhead::topologies
