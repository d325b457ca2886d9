#pragma once

// What the network adds to the journal. No event holds a secret, a path, a query or a header.

#include <variant>

#include "protocol/control/events.h"

namespace bulkhead::egress {

struct Connected {
  static constexpr std::string_view kEvent = "connected";

  std::string from;
  std::string to;                      // A service or an agent.
  std::string endpoint;                // "pypi.org:443", or "web:8000" for an agent.
  std::optional<std::string> address;  // What the name resolved to.

  BH_FIELDS(from, to, endpoint, address)
};

// The end of a connection, or of an allowed attempt that failed.
struct Disconnected {
  static constexpr std::string_view kEvent = "disconnected";

  std::string from;
  std::string to;
  std::string endpoint;
  uint64_t bytes_out = 0;
  uint64_t bytes_in = 0;
  Duration duration_ms{};
  std::optional<std::string> error;

  BH_FIELDS(from, to, endpoint, bytes_out, bytes_in, duration_ms, error)
};

// Stands for the events that came too fast to be recorded one by one.
struct Unrecorded {
  static constexpr std::string_view kEvent = "unrecorded";

  std::string from;
  uint64_t connections = 0;
  uint64_t denials = 0;

  BH_FIELDS(from, connections, denials)
};

// In a replay, a request was given a recorded answer.
struct Played {
  static constexpr std::string_view kEvent = "played";

  std::string from;
  std::string to;
  uint64_t number = 0;  // Among the answers that `from` had from `to`.
  bool same = false;    // The request was as it had been.

  BH_FIELDS(from, to, number, same)
};

using NetworkEvent = std::variant<Connected, Disconnected, core::Denied, Unrecorded, Played>;

}  // namespace bulkhead::egress
