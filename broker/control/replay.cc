#include <algorithm>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/control/session_draft.h"
#include "broker/core/policy.h"
#include "topologies/model.h"
#include "topologies/names.h"

namespace bulkhead::control {
namespace {

// The services that `agent` is linked to and that have no recording to play.
std::vector<std::string> LiveServices(const topologies::Topology& topology,
                                      std::string_view agent) {
  std::vector<std::string> names;
  for (const topologies::Service& service : topology.services) {
    const auto leads_there = [&](const auto& link) {
      return link.from == agent && link.to == service.name;
    };
    if (!service.record && std::ranges::any_of(topology.links, leads_there)) {
      names.push_back(service.name);
    }
  }
  return names;
}

Result<void> CheckCanReplay(sessions::HostedSession& session, const snapshots::Rehearse& rehearse) {
  const std::string agent(core::AgentOf(rehearse.instance));
  BH_TRY(session.view()->PlaceOfInstance(agent));
  if (session.FindAgent(agent)->external && !rehearse.run) {
    return Fail(Code::kInvalid, "{} is external, so say with --run what to run in its place",
                agent);
  }
  if (rehearse.instance != agent &&
      !topologies::IsName('a' + rehearse.instance.substr(agent.size() + 1))) {
    return Fail(Code::kInvalid, "{} cannot name an instance", Excerpt(rehearse.instance));
  }
  return {};
}

}  // namespace

// Makes the scratch session in which one instance is run again.
Answering<snapshots::Rehearse> Handle(OperatorCall& call, const snapshots::Rehearse& rehearse) {
  sessions::HostedSession& original = *call.session;
  BH_CO_ASSIGN(const auto claim, co_await call.ClaimSession());
  BH_CO_TRY(CheckCanReplay(original, rehearse));
  BH_CO_ASSIGN(const snapshots::Artifacts artifacts, original.view()->Artifacts());
  BH_CO_ASSIGN(const auto draft,
               co_await SessionDraft::Begin(call, std::nullopt, original.name() + "-replay"));
  const bool offline = rehearse.offline.value_or(false);
  draft->CopyDefinition(original.record());
  draft->record().linger_ms = std::chrono::seconds(2);
  draft->record().rehearsal = {rehearse.instance, rehearse.run, offline};
  // An imported session has no secrets, and a recording needs none.
  secrets::Secrets secrets = original.secrets();
  for (const std::string& name : topologies::SecretsNeeded(*original.topology())) {
    secrets.try_emplace(name, egress::kPlaceholderKey);
  }
  auto write_files = [&, from = original.folder(), to = draft->folder()]() -> Result<void> {
    std::error_code ignored;  // The next steps say what is wrong.
    fs::create_directories(to.root, ignored);
    BH_TRY(snapshots::ShareInputs(from, to, call.stop_token()));
    return secrets::Save(to.secrets(), secrets);
  };
  BH_CO_TRY(co_await call.broker.loop().Offload(std::move(write_files)));

  BH_CO_ASSIGN(const sessions::Directory::Session session, draft->Open());
  for (const auto& [ref, stored] : artifacts) {
    BH_CO_TRY(session->ChangeSoon(core::AddArtifact{core::kOperatorLife, ref, stored}));
  }
  snapshots::Rehearse::Answer answer{.name = session->name(), .session_id = session->record().Id()};
  if (!offline)
    answer.live_services = LiveServices(*session->topology(), core::AgentOf(rehearse.instance));
  co_return answer;
}

Result<snapshots::Cue::Answer> Handle(OperatorCall& call, const snapshots::Cue& cue) {
  return call.session->Change(cue);
}

}  // namespace bulkhead::control
