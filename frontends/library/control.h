#pragma once

// The way in for commands and orchestration code. protocol/control/calls.h has the calls.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agentlink/channel/channel.h"
#include "broker/keeper/keeper.h"

namespace bulkhead::client {

// A channel to the control socket, whose calls are the operator's in `session`. It starts a broker
// if none runs, now and whenever one vanishes.
Result<std::unique_ptr<agentlink::Channel>> Connect(const Launcher& launcher,
                                                    std::optional<std::string> session = {});

// A Channel's `while_away` that starts a broker again, until brokers have ended too often.
std::function<Result<void>(Duration)> RelaunchBroker(const Launcher& launcher);

// Ties the channel's calls to the session that has this name now, so that none of them reaches a
// later session of that name. Gives the session's id.
Result<std::string> Bind(agentlink::Channel& channel, const std::string& name_or_id);

// Stops every session, unless they are left running for the next broker, and returns once the
// broker's process is gone. It starts a broker only for sessions that must be stopped. False when
// there was nothing to do.
Result<bool> ShutDown(const Launcher& launcher, bool leave_running);

}  // namespace bulkhead::client
