#pragma once

// What the commands and the library both need in order to start a session.

#include "broker/secrets/secrets.h"
#include "protocol/control/calls.h"
#include "topologies/reader.h"

namespace bulkhead::client {

control::TopologySource ForBroker(const topologies::Source& source,
                                  const providers::Providers& providers);

// Those that `topology` and its providers need, as `given` or else from the environment; some may
// be missing.
Result<secrets::Secrets> SecretsFor(const topologies::Topology& topology,
                                    const providers::Providers& providers,
                                    const secrets::Secrets& given);

// --sandbox as a Source takes it, so with a plugin's path made absolute.
Result<std::optional<std::string>> SandboxOption(std::optional<std::string> given);

// Whether it "could not start" or "could not get a sandbox".
bool CouldNotStart(const control::AgentInfo& agent);

}  // namespace bulkhead::client
