#pragma once

#include "broker/control/broker.h"
#include "broker/control/errands.h"
#include "protocol/control/web_calls.h"

namespace bulkhead::control {

void ServeWebCommand(Broker& broker, const sessions::Directory::Session& session,
                     const WebCommand& command, Errands& errands, const Responder& respond);

}  // namespace bulkhead::control
