#include "broker/core/scheduler.h"

#include <algorithm>

namespace bulkhead::core {

using topologies::Agent;

void Scheduler::NoteMail(std::string_view mailbox) {
  const PolicyNode* node = context_.policy.Find(AgentOf(mailbox));
  if (node == nullptr) return;
  const auto mark = [&](const PolicyNode* reader) {
    if (reader->agent != nullptr && IsElastic(*reader->agent)) roster_.MarkChanged(reader->name);
  };
  mark(node);
  if (node->queue != nullptr) std::for_each(node->targets.begin(), node->targets.end(), mark);
}

// If the time has not come, Tick marks the agent as changed when it does.
bool Scheduler::IsDue(const std::string& agent, Instant when) {
  if (when <= context_.now) return true;
  const auto [look, is_new] = next_look_.try_emplace(agent, when);
  if (!is_new && look->second <= when) return false;
  looks_.erase({std::exchange(look->second, when), agent});
  looks_.emplace(when, agent);
  return false;
}

void Scheduler::Tick() {
  while (!looks_.empty() && looks_.begin()->first <= context_.now) {
    const std::string agent = std::move(looks_.extract(looks_.begin()).value().second);
    next_look_.erase(agent);
    roster_.MarkChanged(agent);
  }
}

std::optional<Instant> Scheduler::NextDeadline() const {
  if (looks_.empty()) return std::nullopt;
  return looks_.begin()->first;
}

// An agent that has acknowledged its message may still be working on it, so holding nothing is not
// enough: it must have asked for more. A command that runs in it is work too.
bool Scheduler::IsWaitingForWork(const Instance& instance) const {
  return !instance.paused && !instance.entered && flow_.table().CountHeldBy(instance.life) == 0 &&
         context_.waits.IsAwaited(SignalOf(SignalKind::kMail, instance.name));
}

void Scheduler::Supervise(const Agent& agent, Instance& instance) {
  if (instance.phase == Phase::kBackingOff && IsDue(agent.name, *instance.due)) {
    roster_.EndBackoff(instance);
  }
  if (instance.phase == Phase::kIdle && !IsElastic(agent) && !instance.paused)
    roster_.Start(instance);
  if (instance.phase != Phase::kLiving || instance.stopping) return;
  if (agent.timeout && IsDue(agent.name, instance.born_at + *agent.timeout)) {
    return roster_.Stop(instance, StopReason::kTimeout);
  }
  if (!agent.fresh || !instance.worked || instance.entered ||
      flow_.table().CountHeldBy(instance.life) > 0)
    return;
  if (IsWaitingForWork(instance) ||
      (instance.finished_work && IsDue(agent.name, instance.active_at + idle_replica_))) {
    roster_.Stop(instance, StopReason::kUnneeded);
  }
}

std::vector<Scheduler::Demand> Scheduler::DemandOn(const Agent& agent,
                                                   const std::vector<std::string>& mailboxes) {
  std::vector<Demand> demands;
  const auto add = [&](const LaneName& lane, MessageId head, uint64_t ready) {
    const auto base =
        std::find_if(agent.bases.begin(), agent.bases.end(),
                     [&](const auto& allowed) { return allowed.written == lane.base; });
    if (lane.base && (!agent.fresh || base == agent.bases.end())) return;
    const auto name = base == agent.bases.begin() ? std::nullopt : lane.base;
    auto demand = std::find_if(demands.begin(), demands.end(),
                               [&](const Demand& other) { return other.base == name; });
    if (demand == demands.end()) demand = demands.insert(demand, {name, head});
    demand->oldest = std::min(demand->oldest, head);
    demand->messages += static_cast<int64_t>(ready);
  };
  for (const std::string& mailbox : mailboxes) flow_.mailboxes().VisitHeads(mailbox, add);
  std::sort(demands.begin(), demands.end(),
            [](const Demand& a, const Demand& b) { return a.oldest < b.oldest; });
  return demands;
}

Scheduler::Places Scheduler::CountPlaces(const Agent& agent, const Roster::Crew& crew) {
  const topologies::Replicas declared = agent.replicas.value_or(topologies::Replicas{});
  Places places{.free = declared.max, .spare = declared.range ? -int64_t{declared.min} : 0};
  for (const auto& [name, instance] : crew) {
    if (instance.phase == Phase::kIdle) continue;
    places.free -= instance.phase != Phase::kGone;
    places.spare += !instance.stopping;
    places.lacking -= instance.stopping.has_value();
  }
  return places;
}

void Scheduler::Grow(const Agent& agent, Roster::Crew& crew, Places& places) {
  const auto start = [&](Instance& instance, const std::optional<std::string>& base) {
    roster_.Start(instance, base);
    Supervise(agent, instance);
    --places.free;
    ++places.spare;
  };
  const auto is_startable = [](const Instance& instance) {
    return instance.phase == Phase::kIdle && !instance.paused;
  };
  std::vector<Demand> shared = DemandOn(agent, roster_.SharedMailboxesOf(agent));
  for (auto& [name, instance] : crew) {
    const bool is_coming =
        instance.phase == Phase::kBackingOff || instance.stopping == StopReason::kInterrupted ||
        (instance.phase == Phase::kLiving && !instance.worked && !instance.stopping);
    for (Demand& demand : shared) {
      demand.messages -=
          is_coming && !instance.creator && !instance.paused && demand.base == instance.base;
    }
    if (instance.phase == Phase::kGone || (!is_coming && !is_startable(instance))) continue;
    // No other instance can read the mail in this instance's own mailbox.
    const std::vector<Demand> own = DemandOn(agent, {name});
    if (is_coming) {
      const auto is_its = [&](const Demand& demand) { return demand.base == instance.base; };
      if (!own.empty() && std::none_of(own.begin(), own.end(), is_its) &&
          IsWaitingForWork(instance))
        roster_.Stop(instance, StopReason::kUnneeded);
    } else if (instance.creator || !own.empty()) {
      places.free > 0 ? start(instance, own.empty() ? std::nullopt : own[0].base)
                      : void(++places.lacking);
    }
  }
  auto next = crew.begin();
  const auto start_any = [&](const std::optional<std::string>& base) {
    while (next != crew.end() && !is_startable(next->second)) ++next;
    if (places.free <= 0 || next == crew.end()) return false;
    start(next->second, base);
    return true;
  };
  for (Demand& demand : shared) {
    while (demand.messages > 0 && start_any(demand.base)) --demand.messages;
    // A fresh life that waits although there is work has the wrong template for it.
    if (agent.fresh && demand.messages > 0) places.lacking += demand.messages;
  }
  while (places.spare < 0 && start_any(std::nullopt)) continue;
}

void Scheduler::Shrink(const Agent& agent, Roster::Crew& crew, Places& places) {
  for (auto entry = crew.rbegin(); entry != crew.rend(); ++entry) {
    Instance& instance = entry->second;
    if (instance.phase != Phase::kLiving || instance.stopping || instance.creator) continue;
    const bool in_the_way = places.lacking > 0 || places.free < 0;
    if ((!in_the_way && places.spare <= 0) || !IsWaitingForWork(instance)) continue;
    if (!in_the_way && !IsDue(agent.name, instance.active_at + idle_replica_)) continue;
    roster_.Stop(instance, StopReason::kUnneeded);
    --places.lacking;
    --places.spare;
    ++places.free;
  }
}

void Scheduler::Balance(const Agent& agent) {
  Roster::Crew& crew = roster_.crews().at(agent.name);
  for (auto& [name, instance] : crew) Supervise(agent, instance);
  if (!IsElastic(agent)) return;
  Places places = CountPlaces(agent, crew);
  Grow(agent, crew, places);
  Shrink(agent, crew, places);
}

bool Scheduler::IsAtRest(const Agent& agent) const {
  if (roster_.Departed(agent.name) != nullptr) return true;
  const auto has_mail = [&](const std::string& mailbox) {
    return flow_.mailboxes().DepthOf(mailbox).messages > 0;
  };
  for (const auto& [name, instance] : roster_.crews().at(agent.name)) {
    if (instance.phase == Phase::kGone) continue;
    if (instance.phase != Phase::kIdle || has_mail(name)) return false;
  }
  const std::vector<std::string> shared = roster_.SharedMailboxesOf(agent);
  return std::none_of(shared.begin(), shared.end(), has_mail);
}

}  // namespace bulkhead::core
