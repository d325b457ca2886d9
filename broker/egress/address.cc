#include "broker/egress/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>

#include "base/format.h"

namespace bulkhead::egress {
namespace {

constexpr size_t kV4Offset = 12;

struct Restricted {
  std::string_view range;
  std::string_view kind;
};

constexpr auto kRestricted = std::to_array<Restricted>({
    {"0.0.0.0/8", "unspecified"},
    {"10.0.0.0/8", "private"},
    {"100.64.0.0/10", "carrier-grade NAT"},
    {"127.0.0.0/8", "loopback"},
    {"168.63.129.16", "private"},  // Azure's host agent.
    {"169.254.0.0/16", "link-local"},
    {"172.16.0.0/12", "private"},
    {"192.0.0.0/24", "reserved"},
    {"192.168.0.0/16", "private"},
    {"198.18.0.0/15", "reserved"},
    {"224.0.0.0/4", "multicast"},
    {"240.0.0.0/4", "reserved"},
    {"::", "unspecified"},
    {"::1", "loopback"},
    {"2001::/32", "reserved"},  // Teredo, which tunnels to any IPv4 address.
    {"fc00::/7", "private"},
    {"fe80::/10", "link-local"},
    {"fec0::/10", "private"},
    {"ff00::/8", "multicast"},
});

std::optional<Address> AddressIn(const sockaddr* socket) {
  if (socket != nullptr && socket->sa_family == AF_INET) {
    return Address::FromV4(&reinterpret_cast<const sockaddr_in*>(socket)->sin_addr);
  }
  if (socket == nullptr || socket->sa_family != AF_INET6) return std::nullopt;
  Address address;
  std::ranges::copy(reinterpret_cast<const sockaddr_in6*>(socket)->sin6_addr.s6_addr,
                    address.bytes.begin());
  return address;
}

}  // namespace

std::optional<Address> Address::Parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  Address address;
  if (inet_pton(AF_INET, terminated.c_str(), address.bytes.data()) == 1) {
    return FromV4(address.bytes.data());
  }
  if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

Address Address::FromV4(const void* four_bytes) {
  Address address;
  address.bytes[kV4Offset - 2] = address.bytes[kV4Offset - 1] = 0xff;
  std::memcpy(&address.bytes[kV4Offset], four_bytes, 4);
  return address;
}

bool Address::is_v4() const { return *this == FromV4(&bytes[kV4Offset]); }

std::string Address::ToString() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? inet_ntop(AF_INET, &bytes[kV4Offset], text.data(), text.size())
                 : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

bool Address::IsIn(std::string_view range) const {
  const std::string_view first = range.substr(0, range.find('/'));
  const auto base = Parse(first);
  if (!base || base->is_v4() != is_v4()) return false;
  size_t bits = 128;
  if (first.size() < range.size()) {
    uint8_t written = 0;
    const auto [end, error] = std::from_chars(first.end() + 1, range.end(), written);
    bits = written + (first.find(':') == std::string_view::npos ? kV4Offset * 8 : 0);
    if (error != std::errc() || end != range.end() || bits > 128) return false;
  }
  for (size_t bit = 0; bit < bits; ++bit) {
    if (((bytes[bit / 8] ^ base->bytes[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::optional<std::string_view> Restriction(const Address& address) {
  for (const auto& [range, kind] : kRestricted) {
    if (address.IsIn(range)) return kind;
  }
  // NAT64 and 6to4 lead to the IPv4 address that they hold.
  if (address.IsIn("64:ff9b::/96")) return Restriction(Address::FromV4(&address.bytes[kV4Offset]));
  if (address.IsIn("2002::/16")) return Restriction(Address::FromV4(&address.bytes[2]));
  if (address.is_v4() || address.IsIn("2000::/3")) return std::nullopt;
  return "reserved";
}

bool IsOfThisMachine(const Address& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (AddressIn(entry->ifa_addr) == address) return true;
  }
  return false;
}

bool IsLocalhost(std::string_view name) {
  return name == "localhost" || name.ends_with(".localhost");
}

Result<std::vector<Address>> Resolve(const std::string& name) {
  if (IsLocalhost(name)) return std::vector{*Address::Parse("127.0.0.1"), *Address::Parse("::1")};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first); error != 0) {
    return Fail(Code::kFailed, "cannot resolve {}: {}", name, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = AddressIn(entry->ai_addr)) addresses.push_back(*address);
  }
  return addresses;
}

}  // namespace bulkhead::egress
