#pragma once

#include "broker/control/broker.h"
#include "broker/control/errands.h"
#include "broker/control/web_calls.h"

namespace bulkhead::control {

void ServeWebCommand(Broker& broker, const host::Directory::Session& session,
                     const WebCommand& command, Errands& errands, const Responder& respond);

}  // namespace bulkhead::control
