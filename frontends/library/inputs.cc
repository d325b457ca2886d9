#include "frontends/library/inputs.h"

#include <cstdlib>

#include "base/path.h"
#include "topologies/model.h"

namespace bulkhead::client {

control::TopologySource ForBroker(const topologies::Source& source,
                                  const providers::Providers& providers) {
  return {.text = {source.text},
          .path = {source.path},
          .home = {source.home},
          .sandbox = source.sandbox,
          .params = source.params,
          .surroundings = imports::Surroundings::OfThisProcess(source.path.parent_path()),
          .providers = providers.empty() ? std::nullopt : std::optional(providers)};
}

Result<secrets::Secrets> SecretsFor(const topologies::Topology& topology,
                                    const providers::Providers& providers,
                                    const secrets::Secrets& given) {
  std::set<std::string> names = providers::VariablesOf(providers);
  names.merge(topologies::SecretsNeeded(topology));
  secrets::Secrets needed;
  for (const std::string& name : names) {
    if (const auto found = given.find(name); found != given.end()) {
      needed[name] = found->second;
    } else if (const char* value = std::getenv(name.c_str())) {
      needed[name] = value;
    }
  }
  BH_TRY(secrets::CheckValues(needed));
  return needed;
}

Result<std::optional<std::string>> SandboxOption(std::optional<std::string> given) {
  if (!given) return given;
  std::error_code ignored;  // It is then refused as a kind.
  if (given->find('/') != std::string::npos) given = fs::absolute(*given, ignored);
  BH_TRY(topologies::CheckSandboxOption(*given));
  return given;
}

bool CouldNotStart(const control::AgentInfo& agent) {
  // One that runs may still have the ending of an earlier life.
  return agent.state != control::AgentState::kRunning && agent.ended &&
         agent.ended->starts_with("could not ");
}

}  // namespace bulkhead::client
