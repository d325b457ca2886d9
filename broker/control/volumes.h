#pragma once

#include "broker/control/broker.h"
#include "broker/control/responder.h"
#include "protocol/control/volume_calls.h"

namespace bulkhead::control {

// The session must be loaded.
void ServeVolumeCommand(Broker& broker, const sessions::Directory::Session& session,
                        const VolumeCommand& command, const Responder& respond);

}  // namespace bulkhead::control
