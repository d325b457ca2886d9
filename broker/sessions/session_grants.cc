#include "broker/sessions/session_grants.h"

#include "broker/core/policy.h"

namespace bulkhead::sessions {
namespace {

class SessionGrants : public artifacts::CallerGrants {
 public:
  SessionGrants(const std::shared_ptr<HostedSession>& session, core::LifeId life, Store& store)
      : session_(session),
        folder_(session->record().folder),
        life_(life),
        store_(store),
        durable_(session->topology()->durability == topologies::Durability::kDisk) {}

  std::optional<artifacts::Artifact> Find(const std::string& ref) override {
    const core::SessionView* core = View();
    const auto stored = core == nullptr ? std::nullopt : core->FindGranted(life_, ref);
    if (!stored) return std::nullopt;
    return artifacts::Artifact{ref, stored->kind, stored->size, stored->cost};
  }

  Task<Result<void>> Record(artifacts::Artifact artifact) override {
    const auto session = session_.lock();
    if (!session) co_return Error{Code::kNotFound, "the session was removed"};
    BH_CO_TRY(session->Change(
        core::AddArtifact{life_, artifact.ref, {artifact.size, artifact.kind, artifact.cost}}));
    if (durable_) co_return co_await store_.Sync();
    co_return {};
  }

  uint64_t Room() override {
    const core::SessionView* core = View();
    return core == nullptr ? UINT64_MAX : core->ArtifactRoom();  // Record says what is wrong.
  }

  std::string session() const override { return folder_; }
  bool durable() const override { return durable_; }

  bool sandboxed() const override {
    const auto session = session_.lock();
    const topologies::Agent* agent =
        session ? session->lives().table().DeclarationOf(life_) : nullptr;
    return agent != nullptr && agent->sandbox != topologies::SandboxKind::kLocal &&
           !agent->external;
  }

 private:
  const core::SessionView* View() const {
    const auto session = session_.lock();
    return session ? session->view() : nullptr;
  }

  std::weak_ptr<HostedSession> session_;
  std::string folder_;
  core::LifeId life_;
  Store& store_;
  bool durable_;
};

}  // namespace

std::shared_ptr<artifacts::CallerGrants> GrantsOf(const std::shared_ptr<HostedSession>& session,
                                                  core::LifeId life, Store& store) {
  return std::make_shared<SessionGrants>(session, life, store);
}

}  // namespace bulkhead::sessions
