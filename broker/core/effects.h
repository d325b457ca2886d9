#pragma once

// What passes between a session's core and its shell for every message: a call goes in, and effects
// come out.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.h"
#include "broker/core/instance.h"
#include "protocol/wire/calls.h"
#include "storage/view.h"

namespace bulkhead::core {

enum class ConnectionId : uint64_t {};

inline constexpr LifeId kOperatorLife{0};

// A call as it came off a connection.
struct Incoming {
  ConnectionId connection{};
  LifeId life{};      // The life whose socket the call came through.
  ProcessId process;  // The process at the other end, if that is known.
  uint64_t id = 0;
  std::optional<std::string_view> client;
  std::optional<uint64_t> done;
  bool quiet = false;
  wire::AgentCall command;
  size_t size = 0;  // Of the call's frame.
};

struct Outgoing {
  ConnectionId connection{};
  // Empty for a quiet call that succeeded: later frames must still not overtake its sync.
  std::string frame;
  // The frame may leave only once the batch, and every earlier batch, is on disk.
  bool after_sync = false;
};

// All that the core has decided since its effects were last taken. Store `batch` first, and before
// anything else is asked of the core. Then send `outgoing`, and then carry out `orders`.
struct Effects {
  storage::Batch batch;
  std::vector<Outgoing> outgoing;
  std::vector<LifeOrder> orders;
};

}  // namespace bulkhead::core
