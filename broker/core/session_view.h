#pragma once

// All that can be read of a session's core. Nothing here changes the session, so a reader has
// nothing to commit.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/process.h"
#include "broker/core/effects.h"
#include "broker/core/instance.h"
#include "protocol/control/reports.h"
#include "topologies/model.h"

namespace bulkhead::core {

struct SessionParts;

struct GrantedArtifact {
  uint64_t size = 0;
  wire::ArtifactKind kind = wire::ArtifactKind::kFile;
  uint64_t cost = 0;  // Toward limits.artifacts.

  BH_FIELDS(size, kind, cost)
};

// The acknowledged mail for agents and queues that nobody has dealt with.
struct UnsavedMail {
  uint64_t unsettled = 0;
  uint64_t dead = 0;  // Dead letters, but for requests, whose askers were told.
};

struct EventPage {
  std::vector<wire::Body> events;
  uint64_t cursor = 0;
  bool trimmed = false;  // Some events after the given cursor are no longer kept.
  bool more = false;
};

// A member that returns a Result reads the store, and fails once any read of the store has failed.
class SessionView {
 public:
  explicit SessionView(SessionParts& parts) : parts_(parts) {}

  const std::string& name() const;
  const std::shared_ptr<const topologies::Topology>& topology() const;
  SessionState state() const;
  bool is_held() const;  // Between OpenSession and StartSession.
  SessionInfo Describe() const;

  std::vector<InstanceRef> Lives() const;
  bool IsLiving(LifeId life) const;
  Result<InstanceRef> PlaceOfInstance(std::string_view name) const;
  Result<InstanceRef> PlaceOfMessage(MessageId id) const;
  // The volumes that a life or a named instance needs, and the kept ones.
  std::set<std::string> Volumes() const;
  const std::map<std::string, KeptVolume>& kept_volumes() const;

  // Whether the life holds a message, and so is at work however quiet it is.
  bool IsAtWork(LifeId life) const;
  // Whether the life waits in a call, as for mail or a reply.
  bool IsWaiting(LifeId life) const;
  // How many messages the life's instance has sent and received, or could receive now.
  uint64_t MessagesOf(LifeId life) const;
  // Whether the life's end could cost an attempt or make a dead letter.
  bool HasMailAtStake(LifeId life) const;

  // Whether a client on the connection holds a message.
  bool IsHolding(ConnectionId connection) const;
  // The processes whose clients held something when the last broker ended, and have not come back.
  std::vector<ProcessId> AbsentProcesses() const;

  // Without `after`, gives only the cursor of the journal's end.
  Result<EventPage> ReadEvents(std::optional<uint64_t> after, bool lives_only) const;
  // When the journal's last event happened. Nothing if the journal has no event.
  Result<std::optional<Instant>> LastEventAt() const;
  Result<UnsavedMail> CountUnsavedMail() const;

  // The session's budget, and then those of the agents that have limits.
  std::vector<BudgetInfo> DescribeBudgets() const;
  bool HasBudget() const;
  // Fails while the budget of the instance's agent, or the session's, is spent.
  Result<void> MayCallModel(std::string_view instance) const;

  std::optional<GrantedArtifact> FindGranted(LifeId life, std::string_view ref) const;
  uint64_t ArtifactRoom() const;
  Result<std::map<std::string, GrantedArtifact>> Artifacts() const;

 private:
  SessionParts& parts_;
};

}  // namespace bulkhead::core
