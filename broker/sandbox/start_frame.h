#pragma once

#include <string>
#include <vector>

#include "agentlink/supervisor/frames.h"
#include "broker/sandbox/backend.h"

namespace bulkhead::sandbox {

// What the supervisor needs to start the agent, its whole environment included.
supervisor::Start StartFrame(const LifeSpec& spec, Layout layout);

std::vector<wire::Bytes> AsBytes(const std::vector<std::string>& words);

}  // namespace bulkhead::sandbox
