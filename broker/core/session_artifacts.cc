// The members of Session that the artifact service asks about grants.

#include "broker/core/session_state.h"

namespace bulkhead::core {

std::optional<std::string> Session::State::CallerOf(LifeId life) const {
  if (life == kOperatorLife) return std::string(kOperator);
  const auto found = roster.living().find(life);
  if (found == roster.living().end()) return std::nullopt;
  return found->second->name;
}

std::optional<GrantedArtifact> Session::FindGranted(LifeId life, std::string_view ref) const {
  const auto found = state_->Guard([&]() -> Result<std::optional<GrantedArtifact>> {
    const std::optional<std::string> caller = state_->CallerOf(life);
    return caller ? state_->grants.Find(*caller, ref) : std::nullopt;
  });
  return found ? *found : std::nullopt;
}

Result<void> Session::AddArtifact(LifeId life, std::string_view ref,
                                  const GrantedArtifact& artifact) {
  return state_->Guard([&]() -> Result<void> {
    // What a life stored as it ended is granted to no agent, but it is on disk, so it counts.
    const std::string caller = state_->CallerOf(life).value_or(std::string(kOperator));
    return state_->grants.Add(caller, ref, artifact);
  });
}

uint64_t Session::ArtifactRoom() const { return state_->grants.room(); }

Result<std::vector<std::string>> Session::ArtifactRefs() const {
  return state_->Guard([&]() -> Result<std::vector<std::string>> { return state_->grants.Refs(); });
}

Result<std::map<std::string, GrantedArtifact>> Session::Artifacts() const {
  return state_->Guard([&]() -> Result<std::map<std::string, GrantedArtifact>> {
    std::map<std::string, GrantedArtifact> all;
    for (const std::string& ref : state_->grants.Refs()) {
      all[ref] = state_->grants.Find(kOperator, ref).value_or(GrantedArtifact{});
    }
    return all;
  });
}

}  // namespace bulkhead::core
