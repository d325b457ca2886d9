#pragma once

// The life of an agent with `sandbox: external` is a sandbox that runs its relay.

#include "broker/sandboxes/backend/spec.h"
#include "broker/sessions/record.h"
#include "protocol/control/external_calls.h"

namespace bulkhead::sessions {

// They are made on first use. A fork or an export has none of its parent's.
Result<external::CurveKeys> KeysOf(const SessionFolder& folder, const std::string& agent,
                                   bool renew);

void MakeRelayOf(const SessionFolder& folder, const Limits& limits, sandbox::LifeSpec& spec);

}  // namespace bulkhead::sessions
