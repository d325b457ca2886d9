#include <functional>

#include "broker/control/handlers.h"
#include "broker/sessions/record.h"

namespace bulkhead::control {

Answering<templates::TemplateBuild> Handle(OperatorCall& call, templates::TemplateBuild& build) {
  Broker& broker = call.broker;
  BH_CO_ASSIGN(auto topology,
               sessions::ReadTopology(build.topology, broker.config().limits, /*is_new=*/true));
  const std::shared_ptr<PendingStart> pending = broker.pending_starts().Begin("");
  templates::PrepareRequest request{
      std::move(topology), std::move(build.secrets), build.topology.surroundings,
      std::bind_front(&ConnectionState::ReportProgress, call.connection)};
  auto building = broker.templates().Build(std::move(request), build.name);
  BH_CO_ASSIGN(auto entries, co_await call.WhileWanted(*pending, std::move(building)));
  co_return templates::TemplateBuild::Answer{std::move(entries)};
}

Result<templates::TemplateList::Answer> Handle(OperatorCall& call,
                                               const templates::TemplateList& /*list*/) {
  return templates::TemplateList::Answer{call.broker.templates().List(),
                                         call.broker.config().template_cache};
}

Answering<templates::TemplateRemove> Handle(OperatorCall& call,
                                            const templates::TemplateRemove& remove) {
  const bool unused = remove.unused.value_or(false);
  BH_CO_ASSIGN(auto removed, co_await call.broker.templates().Remove(remove.names, unused));
  co_return templates::TemplateRemove::Answer{std::move(removed)};
}

}  // namespace bulkhead::control
