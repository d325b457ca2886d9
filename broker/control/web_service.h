#pragma once

#include "broker/control/broker.h"
#include "broker/control/pending_work.h"
#include "protocol/control/calls.h"

namespace bulkhead::control {

void ServeWebCommand(Broker& broker, const sessions::Directory::Session& session,
                     const WebCommand& command, PendingWork& errands, const Responder& respond);

}  // namespace bulkhead::control
