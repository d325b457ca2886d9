#pragma once

// IP addresses, the ranges that are not on the internet, and looking up names.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace bulkhead::egress {

// An IP address. One of version 4 is kept in its mapped form, ::ffff:a.b.c.d, so the two are equal.
struct Address {
  std::array<uint8_t, 16> bytes{};

  // Takes four decimal numbers, or IPv6 without brackets or a zone.
  static std::optional<Address> Parse(std::string_view text);
  static Address FromV4(const void* four_bytes);

  bool is_v4() const;
  std::string ToString() const;
  // `range` is an address or in CIDR notation. A malformed one holds nothing.
  bool IsIn(std::string_view range) const;

  bool operator==(const Address&) const = default;
};

// "loopback", "private", "link-local" and so on, or nothing for an address on the internet.
std::optional<std::string_view> Restriction(const Address& address);

// Whether one of this machine's interfaces has it now. It asks the kernel.
bool IsOfThisMachine(const Address& address);

// Whether `name` is localhost or below it. Such a name is never looked up (RFC 6761).
bool IsLocalhost(std::string_view name);

// Asks the system, and blocks.
Result<std::vector<Address>> Resolve(const std::string& name);

}  // namespace bulkhead::egress
