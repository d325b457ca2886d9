#pragma once

#include <memory>
#include <string_view>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"

namespace bulkhead::cli {

inline constexpr std::string_view kSession = "SESSION";

Parameter SessionParameter();

// A channel to the broker, which is started if need be. Its calls are in SESSION, if that is given.
Result<std::unique_ptr<agentlink::Channel>> ConnectAsOperator(const Arguments& arguments);

}  // namespace bulkhead::cli
