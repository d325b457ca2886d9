#pragma once

// What the commands and the library both need in order to start a session.

#include "broker/control/calls.h"
#include "broker/secrets/secrets.h"
#include "topologies/reader.h"

namespace bulkhead::client {

control::TopologySource ForBroker(const topologies::Source& source);

// Those that `topology` needs, as `given` or else from the environment; some may be missing.
Result<secrets::Secrets> SecretsFor(const topologies::Topology& topology,
                                    const secrets::Secrets& given);

// Whether it "could not start" or "could not get a sandbox".
bool CouldNotStart(const control::AgentInfo& agent);

}  // namespace bulkhead::client
