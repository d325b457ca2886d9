#include "broker/core/scheduler.h"

#include <algorithm>

namespace bulkhead::core {

using topologies::Agent;

void Scheduler::NoteMail(std::string_view mailbox) {
  const Node* node = context_.policy.Find(AgentOf(mailbox));
  if (node == nullptr) return;
  const auto stir = [&](const Node* reader) {
    if (reader->agent != nullptr && IsElastic(*reader->agent)) roster_.Stir(reader->name);
  };
  stir(node);
  if (node->queue != nullptr) std::for_each(node->targets.begin(), node->targets.end(), stir);
}

// If not, the agent is looked at again when it is.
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
    roster_.Stir(agent);
  }
}

std::optional<Instant> Scheduler::NextDeadline() const {
  if (looks_.empty()) return std::nullopt;
  return looks_.begin()->first;
}

// An agent that has acknowledged its message may still be working on it, so holding nothing is not
// enough: it must have asked for more.
bool Scheduler::IsWaitingForWork(const Instance& instance) const {
  return post_.tickets().CountHeldBy(instance.life) == 0 &&
         context_.waits.IsAwaited(SignalOf(SignalKind::kMail, instance.name));
}

void Scheduler::Supervise(const Agent& agent, Instance& instance) {
  if (instance.phase == Phase::kBackingOff && IsDue(agent.name, *instance.due)) {
    roster_.EndBackoff(instance);
  }
  if (instance.phase == Phase::kIdle && !IsElastic(agent)) roster_.Start(instance);
  if (instance.phase != Phase::kLiving || instance.stopping) return;
  if (agent.timeout && IsDue(agent.name, instance.born_at + *agent.timeout)) {
    return roster_.Stop(instance, StopReason::kTimeout);
  }
  if (!agent.fresh || !instance.worked || post_.tickets().CountHeldBy(instance.life) > 0) return;
  if (IsWaitingForWork(instance) ||
      (instance.finished_work && IsDue(agent.name, instance.active_at + idle_replica_))) {
    roster_.Stop(instance, StopReason::kUnneeded);
  }
}

void Scheduler::FollowBacklog(const Agent& agent, Roster::Crew& crew) {
  const topologies::Replicas declared = agent.replicas.value_or(topologies::Replicas{});
  const int64_t min = declared.range ? declared.min : 0;
  int64_t unserved = 0;
  for (const std::string& mailbox : roster_.SharedMailboxesOf(agent)) {
    unserved += static_cast<int64_t>(post_.mailboxes().DepthOf(mailbox).ready);
  }
  int64_t free = declared.max;
  int64_t spare = -min;  // Lives beyond the least that the range keeps.
  int64_t leaving = 0;
  std::vector<Instance*> addressed;  // Idle, and nobody else can do their work.
  for (auto& [name, instance] : crew) {
    if (instance.phase == Phase::kIdle) {
      if (instance.creator || post_.mailboxes().DepthOf(name).ready > 0)
        addressed.push_back(&instance);
      continue;
    }
    free -= instance.phase != Phase::kGone;
    leaving += instance.stopping.has_value();
    spare += !instance.stopping;
    // One that has taken nothing yet is about to.
    unserved -= !instance.creator && instance.phase != Phase::kGone && !instance.stopping &&
                !instance.worked;
  }

  int64_t displaced = -leaving;
  const auto start = [&](Instance& instance) {
    roster_.Start(instance);
    Supervise(agent, instance);
    --free;
    ++spare;
  };
  for (Instance* instance : addressed) {
    if (free > 0) {
      start(*instance);
    } else {
      ++displaced;
    }
  }
  for (auto& [name, instance] : crew) {
    if (free <= 0 || (unserved <= 0 && spare >= 0)) break;
    if (instance.phase != Phase::kIdle) continue;
    start(instance);
    --unserved;
  }
  for (auto entry = crew.rbegin(); entry != crew.rend(); ++entry) {
    Instance& instance = entry->second;
    if (instance.phase != Phase::kLiving || instance.stopping || instance.creator) continue;
    const bool needed = displaced <= 0 && free >= 0;
    if ((needed && spare <= 0) || !IsWaitingForWork(instance)) continue;
    if (needed && !IsDue(agent.name, instance.active_at + idle_replica_)) continue;
    roster_.Stop(instance, StopReason::kUnneeded);
    --displaced;
    --spare;
    ++free;
  }
}

void Scheduler::Balance(const Agent& agent) {
  Roster::Crew& crew = roster_.crews().at(agent.name);
  for (auto& [name, instance] : crew) Supervise(agent, instance);
  if (IsElastic(agent)) FollowBacklog(agent, crew);
}

bool Scheduler::IsAtRest(const Agent& agent) const {
  if (roster_.Departed(agent.name) != nullptr) return true;
  const auto has_mail = [&](const std::string& mailbox) {
    return post_.mailboxes().DepthOf(mailbox).messages > 0;
  };
  for (const auto& [name, instance] : roster_.crews().at(agent.name)) {
    if (instance.phase == Phase::kGone) continue;
    if (instance.phase != Phase::kIdle || has_mail(name)) return false;
  }
  const std::vector<std::string> shared = roster_.SharedMailboxesOf(agent);
  return std::none_of(shared.begin(), shared.end(), has_mail);
}

}  // namespace bulkhead::core
