#include <functional>

#include "broker/control/handlers.h"
#include "broker/sessions/record.h"

namespace bulkhead::control {

Answering<templates::Build> Handle(OperatorCall& call, templates::Build& build) {
  Broker& broker = call.broker;
  BH_CO_ASSIGN(auto topology,
               sessions::ReadTopology(build.topology, broker.config().limits, /*is_new=*/true));
  const std::shared_ptr<PendingStart> pending = broker.pending_starts().Begin("");
  templates::PrepareRequest request{
      std::move(topology), std::move(build.secrets), build.topology.surroundings,
      std::bind_front(&ConnectionState::ReportProgress, call.connection)};
  auto building = broker.templates().Build(std::move(request), build.name);
  BH_CO_ASSIGN(auto entries, co_await call.WhileWanted(*pending, std::move(building)));
  co_return templates::Build::Answer{std::move(entries)};
}

Result<templates::List::Answer> Handle(OperatorCall& call, const templates::List& /*list*/) {
  return templates::List::Answer{call.broker.templates().List(),
                                 call.broker.config().template_cache};
}

Answering<templates::Remove> Handle(OperatorCall& call, const templates::Remove& remove) {
  const bool unused = remove.unused.value_or(false);
  BH_CO_ASSIGN(auto removed, co_await call.broker.templates().Remove(remove.names, unused));
  co_return templates::Remove::Answer{std::move(removed)};
}

}  // namespace bulkhead::control
