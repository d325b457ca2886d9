#include "broker/core/session_view.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "broker/core/session_parts.h"
#include "topologies/names.h"

namespace bulkhead::core {
namespace {

AgentState StateOf(const Instance& instance, const topologies::Agent& agent, RunPhase course) {
  if (instance.phase == Phase::kGone) return AgentState::kExited;
  if (instance.paused && course == RunPhase::kRunning) return AgentState::kPaused;
  if (instance.phase == Phase::kLiving)
    return instance.frozen ? AgentState::kFrozen : AgentState::kRunning;
  if (course == RunPhase::kStopped || course == RunPhase::kStopping) return AgentState::kStopped;
  if (instance.phase == Phase::kBackingOff) return AgentState::kRestarting;
  return IsElastic(agent) ? AgentState::kIdle : AgentState::kStarting;
}

std::optional<std::string> AllThatIsAwaited(const Waits& waits, LifeId life) {
  constexpr size_t kFew = 16;
  std::set<std::string> things;
  for (const Call* call : waits.SomeOf(life, kFew)) things.insert(WhatIsAwaited(*call));
  things.erase("");
  if (things.empty()) return std::nullopt;
  return Excerpt(Join({things.begin(), things.end()}), 200);
}

bool IsLifeEvent(std::string_view event) {
  const std::string_view name = DecodeRow<EventHeader>(event).event;
  return name == LifeStarted::kEvent || name == LifeEnded::kEvent || name == FellBack::kEvent ||
         name == SessionChanged::kEvent || name == ApprovalChanged::kEvent ||
         name == Deadlocked::kEvent || name == BudgetChanged::kEvent;
}

void DescribeGuards(SessionParts& parts, SessionInfo& info) {
  info.approvals = parts.flow.table().pending();
  info.budgets = parts.budgets.Describe();
  info.usage = info.budgets.front().used;
  if (info.budgets.front().limits == BudgetLimits{}) info.budgets.erase(info.budgets.begin());
  // A spent budget is reason enough for the waits around it.
  if (parts.run.course != RunPhase::kRunning || parts.budgets.is_any_spent()) return;
  (void)parts.Guard([&]() -> Result<void> {
    info.warnings = parts.calls.deadlocks().Warnings();
    return {};
  });
}

Error NoSuchAgent(const SessionParts& parts, std::string_view wanted) {
  std::vector<std::string> names;
  for (const auto& [agent, crew] : parts.roster.crews()) {
    for (const auto& [name, instance] : crew) names.push_back(name);
  }
  const std::string hint = DidYouMean(wanted, names);
  names.resize(std::min<size_t>(names.size(), 40));
  return Fail(Code::kNotFound, "{} has no agent {}; it has: {}{}", parts.name, Excerpt(wanted),
              Join(names), hint);
}

}  // namespace

const std::string& SessionView::name() const { return parts_.name; }

const std::shared_ptr<const topologies::Topology>& SessionView::topology() const {
  return parts_.context.policy.shared_topology();
}

SessionState SessionView::state() const {
  if (parts_.run.course == RunPhase::kStopped) return SessionState::kStopped;
  return parts_.run.course == RunPhase::kStopping ? SessionState::kStopping
                                                  : SessionState::kRunning;
}

bool SessionView::is_held() const { return parts_.run.course == RunPhase::kHeld; }

SessionInfo SessionView::Describe() const {
  const topologies::Topology& topology = parts_.context.policy.topology();
  SessionInfo info{.name = parts_.name,
                   .state = state(),
                   .lead = topology.lead,
                   .ended = parts_.run.ended,
                   .ok = parts_.run.ok,
                   .dead_letters = parts_.flow.dead_letters(),
                   .kept_volumes = parts_.roster.kept_volumes().CountSettled()};
  const auto add_mailbox = [&](std::string_view name, NodeKind kind) {
    const MailboxDepth depth = parts_.flow.mailboxes().DepthOf(name);
    info.mailboxes.push_back(
        {std::string(name), std::string(NameOf(kind)), depth.messages - depth.held, depth.held});
  };
  for (const topologies::Agent& agent : topology.agents) {
    const size_t listed = info.agents.size();
    AgentInfo unused;
    for (const auto& [name, instance] : parts_.roster.crews().at(agent.name)) {
      const MailboxDepth depth = parts_.flow.mailboxes().DepthOf(name);
      AgentInfo row{.name = name,
                    .state = StateOf(instance, agent, parts_.run.course),
                    .sandbox = topologies::KindsOf(agent).front(),
                    .lives = instance.lives,
                    .mail = depth.messages - depth.held,
                    .sent = instance.sent,
                    .received = instance.received};
      if (instance.phase == Phase::kLiving) {
        row.waits_for = AllThatIsAwaited(parts_.context.waits, instance.life);
        row.held = parts_.flow.table().CountHeldBy(instance.life);
        row.receiving = parts_.context.waits.IsAwaited(SignalOf(SignalKind::kMail, name));
      }
      if (row.state == AgentState::kRestarting && instance.ending->shortage) {
        row.waits_for = instance.ending->shortage;
      }
      if (instance.entered && agent.fresh && instance.finished_work) {
        row.waits_for = "a command in it to end";
      }
      if (instance.paused && instance.filled_disk) {
        row.waits_for = "`bulkhead resume`, since it was filling the disk";
      }
      if (instance.halted) row.waits_for = "a higher budget";
      if (instance.ending) {
        row.ended = instance.ending->how;
        row.exit_code = instance.ending->exit_code;
      }
      // The empty places of a range are one row, and only when there is nothing else to show.
      if (IsElastic(agent) && instance.phase == Phase::kIdle && !instance.creator &&
          row.mail == 0) {
        unused = {.name = agent.name,
                  .state = row.state,
                  .sandbox = row.sandbox,
                  .lives = unused.lives + row.lives,
                  .sent = unused.sent + row.sent,
                  .received = unused.received + row.received};
      } else {
        info.agents.push_back(std::move(row));
      }
    }
    if (info.agents.size() == listed) info.agents.push_back(std::move(unused));
    if (agent.replicas) add_mailbox(agent.name, NodeKind::kAgent);
  }
  for (const topologies::Queue& queue : topology.queues) add_mailbox(queue.name, NodeKind::kQueue);
  add_mailbox(kOperator, NodeKind::kOperator);
  DescribeGuards(parts_, info);
  return info;
}

std::vector<InstanceRef> SessionView::Lives() const {
  std::vector<InstanceRef> places;
  for (const auto& [life, instance] : parts_.roster.living()) {
    places.push_back(PlaceOf(*instance));
  }
  return places;
}

Result<InstanceRef> SessionView::PlaceOfInstance(std::string_view name) const {
  const Roster& roster = parts_.roster;
  const topologies::Agent* agent = parts_.context.policy.FindAgent(AgentOf(name));
  const Instance* instance = roster.Find(name);
  if (agent != nullptr && instance == nullptr && agent->name == name) {
    // Any replica, as for a message; one that runs, if there is one.
    for (const auto& [replica, candidate] : roster.crews().at(agent->name)) {
      if (instance == nullptr ||
          (instance->phase != Phase::kLiving && candidate.phase == Phase::kLiving)) {
        instance = &candidate;
      }
    }
  }
  if (agent == nullptr || instance == nullptr) return NoSuchAgent(parts_, name);
  InstanceRef place = PlaceOf(*instance);
  if (place.living) return place;
  if (agent->fresh && roster.kept_volumes().Find(place.volume) == nullptr) place.volume.clear();
  if (!agent->fresh && !instance->creator) place.volume = instance->name;
  return place;
}

Result<InstanceRef> SessionView::PlaceOfMessage(MessageId id) const {
  return parts_.Guard([&]() -> Result<InstanceRef> {
    const KeptVolumes& kept_volumes = parts_.roster.kept_volumes();
    InstanceRef place;
    std::optional<MessageRecord> record = parts_.flow.table().Find(id);
    if (record && record->next) record = parts_.flow.table().Get(*record->next);
    if (!record) record = parts_.flow.FindDeadLetter(id);
    if (record && record->delivery) {
      place = {record->delivery->to, record->delivery->life};
    } else if (const auto settled = record ? std::nullopt : parts_.flow.FindSettled(id)) {
      place = {settled->from, settled->life};
    } else if (const KeptVolume* kept = kept_volumes.FindByMessage(id)) {
      return InstanceRef{.instance = std::string(InstanceOfVolume(kept->volume)),
                         .volume = kept->volume,
                         .base = kept->base};
    } else if (!record) {
      return Fail(Code::kNotFound,
                  "{0} has no message {1}, or it is no longer kept (limits.journal); `bulkhead "
                  "volumes {0}` lists the kept volumes",
                  parts_.name, id.ToString());
    }
    if (place.life == kOperatorLife) {
      return Fail(Code::kNotFound, "no agent has held {}", id.ToString());
    }
    const std::string own =
        Format("{}{}{}", place.instance, kTemporaryVolumeMark, static_cast<uint64_t>(place.life));
    const topologies::Agent* agent = parts_.context.policy.FindAgent(AgentOf(place.instance));
    if (const Instance* holder = parts_.roster.FindLiving(place.life)) {
      place = PlaceOf(*holder);
    } else if (const KeptVolume* kept = kept_volumes.Find(own)) {
      place.volume = own;
      place.base = kept->base;
    } else if (agent != nullptr && !agent->fresh) {
      const Result<InstanceRef> now = PlaceOfInstance(place.instance);
      if (now) place.volume = now->volume;
    }
    return place;
  });
}

std::set<std::string> SessionView::Volumes() const {
  std::set<std::string> volumes;
  for (const auto& [volume, kept] : parts_.roster.kept_volumes().all()) volumes.insert(volume);
  for (const auto& [agent, crew] : parts_.roster.crews()) {
    for (const auto& [name, instance] : crew) {
      if (instance.phase == Phase::kLiving || instance.creator) volumes.insert(instance.volume);
    }
  }
  return volumes;
}

const std::map<std::string, KeptVolume>& SessionView::kept_volumes() const {
  return parts_.roster.kept_volumes().all();
}

bool SessionView::IsLiving(LifeId life) const { return parts_.roster.living().contains(life); }

bool SessionView::IsAtWork(LifeId life) const { return parts_.flow.table().CountHeldBy(life) > 0; }

bool SessionView::IsWaiting(LifeId life) const {
  return AllThatIsAwaited(parts_.context.waits, life).has_value();
}

uint64_t SessionView::MessagesOf(LifeId life) const {
  const Instance* instance = parts_.roster.FindLiving(life);
  if (instance == nullptr) return 0;
  uint64_t messages = instance->sent + instance->received;
  if (parts_.context.policy.FindAgent(AgentOf(instance->name)) == nullptr) return messages;
  for (const std::string& mailbox : parts_.roster.MailboxesOf(instance->name)) {
    messages += parts_.flow.mailboxes().DepthOf(mailbox).ready;
  }
  return messages;
}

bool SessionView::HasMailAtStake(LifeId life) const {
  const Instance* instance = parts_.roster.FindLiving(life);
  if (instance == nullptr || instance->stopping) return false;
  if (IsAtWork(life)) return true;
  const topologies::Agent& agent = *parts_.context.policy.FindAgent(AgentOf(instance->name));
  return !IsElastic(agent) && agent.restart != topologies::Restart::kAlways &&
         parts_.flow.mailboxes().DepthOf(instance->name).messages > 0;
}

bool SessionView::IsHolding(ConnectionId connection) const {
  const MessageTable& table = parts_.flow.table();
  return std::ranges::any_of(parts_.clients.On(connection), [&](const ClientId& client) {
    return std::ranges::any_of(table.HeldBy(client.life), [&](MessageId id) {
      return table.Get(id).delivery->client == client.name;
    });
  });
}

std::vector<ProcessId> SessionView::AbsentProcesses() const {
  std::vector<ProcessId> processes;
  for (const auto& [client, process] : parts_.clients.Absent()) {
    if (process.pid != 0 &&
        std::find(processes.begin(), processes.end(), process) == processes.end()) {
      processes.push_back(process);
    }
  }
  return processes;
}

Result<EventPage> SessionView::ReadEvents(std::optional<uint64_t> after, bool lives_only) const {
  const storage::Ledger& ledger = parts_.context.ledger;
  if (!after) return EventPage{.cursor = ledger.last_record()};
  return parts_.Guard([&]() -> Result<EventPage> {
    EventPage page{.trimmed = *after + 1 < ledger.first_record()};
    size_t bytes = 0;
    size_t count = 0;
    page.cursor = ledger.ReadEvents(*after, [&](std::string_view event) {
      if (!lives_only || IsLifeEvent(event))
        page.events.push_back(wire::Body::Packed(std::string(event)));
      return (bytes += event.size()) < kAnswerBytes && ++count < kMostInPage;
    });
    page.more = page.cursor < ledger.last_record();
    return page;
  });
}

Result<std::optional<Instant>> SessionView::LastEventAt() const {
  const storage::Ledger& ledger = parts_.context.ledger;
  return parts_.Guard([&]() -> Result<std::optional<Instant>> {
    std::optional<Instant> last;
    // Some records have no event, so the search reaches further back until it finds one.
    for (uint64_t span = 1, after = ledger.last_record();
         !last && after >= ledger.first_record() && after > 0; span *= 8) {
      after -= std::min(after, span);
      ledger.ReadEvents(after, [&](std::string_view event) {
        last = DecodeRow<EventHeader>(event).at;
        return true;
      });
    }
    return last;
  });
}

Result<UnsavedMail> SessionView::CountUnsavedMail() const {
  // So that the loop is not held up. Any further dead letter counts, whatever its kind.
  constexpr size_t kMostLettersRead = 10'000;
  return parts_.Guard([&]() -> Result<UnsavedMail> {
    UnsavedMail mail{parts_.flow.table().pending(), parts_.flow.dead_letters()};
    for (const std::string& mailbox : parts_.flow.mailboxes().Occupied()) {
      if (mailbox != kOperator) mail.unsettled += parts_.flow.mailboxes().DepthOf(mailbox).messages;
    }
    size_t read = 0;
    const auto discount = [&](std::string_view /*key*/, std::string_view row) {
      if (DecodeRow<MessageRecord>(row).kind == MessageKind::kRequest) --mail.dead;
      return ++read < kMostLettersRead;
    };
    parts_.context.ledger.Scan(Key(Table::kDeadLetter), Key(Table::kDeadLetter), discount);
    return mail;
  });
}

std::vector<BudgetInfo> SessionView::DescribeBudgets() const { return parts_.budgets.Describe(); }

bool SessionView::HasBudget() const { return parts_.budgets.is_active(); }

Result<void> SessionView::MayCallModel(std::string_view instance) const {
  return parts_.budgets.CheckUnspent(instance);
}

std::optional<GrantedArtifact> SessionView::FindGranted(LifeId life, std::string_view ref) const {
  const auto found = parts_.Guard([&]() -> Result<std::optional<GrantedArtifact>> {
    if (life == kOperatorLife) return parts_.grants.Find(kOperator, ref);
    const Instance* instance = parts_.roster.FindLiving(life);
    return instance == nullptr ? std::nullopt : parts_.grants.Find(instance->name, ref);
  });
  return found ? *found : std::nullopt;
}

uint64_t SessionView::ArtifactRoom() const { return parts_.grants.room(); }

Result<std::map<std::string, GrantedArtifact>> SessionView::Artifacts() const {
  return parts_.Guard(
      [&] { return Result<std::map<std::string, GrantedArtifact>>(parts_.grants.All()); });
}

}  // namespace bulkhead::core
