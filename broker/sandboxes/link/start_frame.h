#pragma once

#include "broker/sandboxes/backend/backend.h"
#include "protocol/link/frames.h"

namespace bulkhead::sandbox {

// What the supervisor needs to start the agent. Its environment may hold secrets, so it goes over
// the stream link and nowhere else.
supervisor::Start StartFrame(const LifeSpec& spec, const Layout& layout);

}  // namespace bulkhead::sandbox
