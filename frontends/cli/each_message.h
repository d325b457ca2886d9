#pragma once

#include <functional>
#include <span>

#include "agentlink/channel/channel.h"

namespace bulkhead::cli {

// Has `start` make a call for each id, in order, and prints the ids of those that succeed. One that
// is refused does not stop the rest. Gives the exit code.
Result<int> CallForEachMessage(agentlink::Channel& channel, std::span<const wire::MessageId> ids,
                               const std::function<agentlink::CallId(wire::MessageId)>& start);

}  // namespace bulkhead::cli
