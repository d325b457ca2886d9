#include "broker/control/template_calls.h"

#include "broker/sessions/record.h"

namespace bulkhead::control {
namespace {

template <class Answer>
auto Answering(const Responder& respond) {
  return [respond](const Result<std::vector<templates::TemplateListing>>& entries) {
    entries ? respond(Answer{*entries}) : respond(entries.error());
  };
}

Result<void> Build(Broker& broker, templates::Build& build,
                   const std::shared_ptr<PendingWork>& errands, const Responder& respond) {
  BH_ASSIGN(auto topology,
            sessions::ReadTopology(build.topology, broker.config().limits, /*is_new=*/true));
  const auto work = std::make_shared<std::unique_ptr<templates::Work>>();
  const PendingStart preparation = broker.preparations().Begin("");
  const uint64_t errand = errands->Begin([work, preparation] { work->reset(); });
  preparation->cancel = [work, errands, errand, respond](const Error& why) {
    work->reset();
    errands->Finish(errand);
    respond(why);
  };
  *work = broker.templates().Build(
      {std::move(topology), std::move(build.secrets), build.topology.surroundings,
       [errands](const std::string& line) { errands->Say(line); }},
      build.name, [errands, errand, respond](const auto& entries) {
        Answering<templates::Build::Answer>(respond)(entries);
        errands->Finish(errand);
      });
  return {};
}

}  // namespace

Result<void> ServeTemplateCommand(Broker& broker, TemplateCommand command,
                                  const std::shared_ptr<PendingWork>& errands,
                                  const Responder& respond) {
  if (auto* build = std::get_if<templates::Build>(&command)) {
    return Build(broker, *build, errands, respond);
  }

  if (const auto* remove = std::get_if<templates::Remove>(&command)) {
    broker.templates().Remove(remove->names, remove->unused.value_or(false),
                              Answering<templates::Remove::Answer>(respond));
  } else {
    respond(templates::List::Answer{broker.templates().List(), broker.config().template_cache});
  }
  return {};
}

}  // namespace bulkhead::control
