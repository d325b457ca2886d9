#include "broker/client/inputs.h"

#include <cstdlib>

#include "topologies/relations.h"

namespace bulkhead::client {

control::TopologySource ForBroker(const topologies::Source& source) {
  return {.text = {source.text},
          .path = {source.path},
          .home = {source.home},
          .params = source.params,
          .surroundings = imports::Surroundings::OfThisProcess(source.path.parent_path())};
}

Result<secrets::Secrets> SecretsFor(const topologies::Topology& topology,
                                    const secrets::Secrets& given) {
  secrets::Secrets needed;
  for (const std::string& name : topologies::SecretsNeeded(topology)) {
    if (const auto found = given.find(name); found != given.end()) {
      needed[name] = found->second;
    } else if (const char* value = std::getenv(name.c_str())) {
      needed[name] = value;
    }
  }
  BH_TRY(secrets::CheckValues(needed));
  return needed;
}

bool CouldNotStart(const control::AgentInfo& agent) {
  // One that runs may still have the ending of an earlier life.
  return agent.state != control::AgentState::kRunning && agent.ended &&
         agent.ended->starts_with("could not ");
}

}  // namespace bulkhead::client
