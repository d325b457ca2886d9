#include "frontends/cli/doctor_kinds.h"

#include "broker/sandboxes/providers/catalog.h"
#include "frontends/library/inputs.h"

namespace bulkhead::cli {

Result<std::vector<topologies::ProviderChoice>> KindsToTry(const std::optional<std::string>& option,
                                                           const Config& config) {
  if (option) {
    topologies::Source source{.text = "agents: [a]", .path = "/doctor.yaml"};
    BH_ASSIGN(source.sandbox, client::SandboxOption(option));
    BH_ASSIGN(const topologies::Topology topology, topologies::Read(source, {}));
    return topology.agents.front().providers;
  }
  topologies::Problems unused;
  const auto configured = topologies::Value(config.document.get(), "", unused).Find("sandboxes");
  std::vector<topologies::ProviderChoice> choices;
  for (const std::string_view kind : topologies::kSandboxNames) {
    if (configured.Has(kind)) choices.push_back({std::string(kind)});
  }
  return choices;
}

Result<void> TryKind(const topologies::ProviderChoice& choice, const Config& config) {
  constexpr Duration kListTimeout = std::chrono::seconds(30);
  providers::Catalog catalog(config);
  topologies::Problems problems;
  BH_ASSIGN(const topologies::Source source, topologies::SourceAt("/", ""));
  catalog.Consult(choice, topologies::Value(nullptr, "", problems), source);
  if (!problems.empty()) {
    const std::string message = problems.ToError("").message;
    return Error{Code::kInvalid, message.substr(message.find(' ') + 1)};  // It has no position.
  }
  const providers::Provider& provider = catalog.providers().at(choice.key());
  BH_ASSIGN(providers::ProviderProgram program,
            providers::ProviderProgram::Start(providers::ProviderInvocation::Of(
                provider, catalog.programs(), providers::OwnVariables(provider.env),
                providers::kNoOwner, "list")));
  const Result<std::string> listed = program.Await(kListTimeout);
  if (listed) return {};
  return providers::WithoutKeys(listed.error(), providers::OwnVariables(provider.env));
}

}  // namespace bulkhead::cli
