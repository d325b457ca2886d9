#include "broker/core/roster.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::core {
namespace {

using topologies::Agent;
using topologies::Keep;

// What each delivery changes in an instance: four numbers, which cost less than its whole row.
struct InstanceProgress {
  static std::string Encode(const Instance& instance) {
    std::string row;
    row.reserve(4 * sizeof(uint64_t));
    for (const uint64_t number :
         {static_cast<uint64_t>(instance.life), instance.sent, instance.received,
          instance.last_received.value_or(MessageId{}).value}) {
      storage::AppendNumber(row, number);
    }
    return row;
  }

  static void Apply(std::string_view row, Instance& instance) {
    const auto at = [&](size_t index) {
      return storage::LastNumber(row.substr(0, 8 * (index + 1)));
    };
    if (LifeId{at(0)} != instance.life || at(2) <= instance.received) return;
    instance.sent = at(1);
    instance.received = at(2);
    if (at(3) != 0) instance.last_received = MessageId{at(3)};
  }
};

std::vector<std::string> InstanceNames(const Agent& agent) {
  if (!agent.replicas) return {agent.name};
  std::vector<std::string> names;
  names.reserve(agent.replicas->max);
  for (uint32_t i = 0; i < agent.replicas->max; ++i)
    names.push_back(Format("{}.{}", agent.name, i));
  return names;
}

std::string_view Explain(StopReason reason) {
  switch (reason) {
    case StopReason::kChanged:
      return "was stopped because its declaration changed";
    case StopReason::kUnneeded:
      return "was stopped because its work was done";
    case StopReason::kRestarted:
      return "was stopped for a restart";
    case StopReason::kInterrupted:
      return "was stopped by a logout or a reboot";
    case StopReason::kShortage:
      return "was stopped by a passing fault of the host's";
    default:
      return "was stopped";
  }
}

MailboxClosure Undeclared(std::string why) {
  return {.finding = {.ended = wire::Ended::kGone, .error = std::move(why)}, .undeclared = true};
}

bool IsBlameless(const Instance& instance) {
  return instance.stopping && instance.stopping != StopReason::kTimeout;
}

}  // namespace

Roster::Roster(Context& context, MessageFlow& flow, Grants& grants)
    : context_(context),
      flow_(flow),
      grants_(grants),
      lives_(context.ledger, "lives"),
      sent_by_erased_(context.ledger, "sent_by_erased"),
      kept_volumes_(context.ledger) {
  for (const auto& row : context_.ledger.Rows(Key(Table::kInstance))) {
    auto stored = DecodeRow<Instance>(row.value);
    CheckStoredName(stored.name);
    if (stored.lives > 0) CheckStoredName(stored.volume);
    Instance& instance = crews_[std::string(AgentOf(stored.name))][stored.name];
    instance = std::move(stored);
    if (const auto progress = context_.ledger.Get(Key(Table::kProgress, instance.name))) {
      InstanceProgress::Apply(*progress, instance);
    }
    BoundBackoff(instance);
    instance.active_at = context_.now;
    context_.may_have_paused |= instance.paused;
    if (instance.phase == Phase::kLiving) living_[instance.life] = &instance;
    if (instance.stopping) Command(LifeOrder::Kind::kKill, instance);
  }
  for (const auto& [volume, kept] : kept_volumes_.all()) {
    if (kept.why == KeptFor::kCheck)
      orders_.push_back({LifeOrder::Kind::kCheckVolume, {.volume = volume}});
  }
  Conform({});
}

const Instance* Roster::Find(std::string_view name) const {
  const auto crew = crews_.find(AgentOf(name));
  if (crew == crews_.end()) return nullptr;
  const auto found = crew->second.find(name);
  return found == crew->second.end() ? nullptr : &found->second;
}

Instance* Roster::Find(std::string_view name) {
  return const_cast<Instance*>(std::as_const(*this).Find(name));
}

Instance* Roster::FindLiving(LifeId life) {
  const auto found = living_.find(life);
  return found == living_.end() ? nullptr : found->second;
}

void Roster::Save(const Instance& instance) {
  context_.ledger.Put(Key(Table::kInstance, instance.name), wire::Encode(instance));
}

void Roster::Conform(const std::set<std::string>& changed) {
  std::set<std::string> declared;
  for (const Agent& agent : context_.policy.topology().agents) {
    for (std::string& name : InstanceNames(agent)) {
      crews_[agent.name].try_emplace(name, Instance{.name = name});
      declared.insert(std::move(name));
    }
    MarkChanged(agent.name);
  }
  std::vector<Instance*> removed;
  for (auto& [name, crew] : crews_) {
    const Agent* agent = context_.policy.FindAgent(name);
    const bool takes_names = agent != nullptr && IsElastic(*agent) && !agent->fresh;
    for (auto& [instance_name, instance] : crew) {
      const bool is_dying = instance.stopping == StopReason::kRemoved;
      if (instance.creator ? !takes_names || is_dying : !declared.contains(instance_name)) {
        if (instance.creator && instance.lives > 0 && !is_dying) {
          kept_volumes_.Keep(instance, KeptFor::kTopology);
        }
        removed.push_back(&instance);
      } else if (changed.contains(name) || is_dying) {
        ForgetFailures(instance);
        if (instance.phase == Phase::kLiving) {
          Stop(instance, StopReason::kChanged);
        } else {
          EndBackoff(instance);
        }
      }
    }
  }
  for (Instance* instance : removed) Remove(*instance);
}

void Roster::Revive() {
  for (auto& [agent, crew] : crews_) {
    for (auto& [name, instance] : crew) {
      ForgetFailures(instance);
      instance.halted.reset();
      if (std::exchange(instance.paused, false) || instance.phase == Phase::kGone ||
          instance.phase == Phase::kBackingOff) {
        EndBackoff(instance);
      }
    }
    MarkChanged(agent);
  }
}

void Roster::EndBackoff(Instance& instance) {
  instance.phase = Phase::kIdle;
  instance.due.reset();
  Save(instance);
}

void Roster::Start(Instance& instance, std::optional<std::string> base) {
  const Agent& agent = *context_.policy.FindAgent(AgentOf(instance.name));
  const uint64_t number = lives_.Add(1);
  if (agent.fresh || (instance.creator && instance.lives == 0)) {
    instance.volume = Format("{}{}{}", instance.name, kTemporaryVolumeMark, number);
  } else if (!instance.creator) {
    instance.volume = instance.name;
  }
  instance.phase = Phase::kLiving;
  instance.life = LifeId{number};
  ++instance.lives;
  instance.born_at = instance.active_at = context_.now;
  instance.base = std::move(base);
  instance.worked = instance.failed = instance.finished_work = instance.frozen = false;
  instance.entered = false;
  instance.last_received.reset();
  instance.cpu_ms.reset();
  living_[instance.life] = &instance;
  Save(instance);
  context_.Record(LifeStarted{instance.name, instance.life, instance.base});
  Command(LifeOrder::Kind::kStart, instance);
}

void Roster::SkipLifeNumbers(LifeId last) {
  const auto number = static_cast<uint64_t>(last);
  if (number > lives_.value()) lives_.Add(static_cast<int64_t>(number - lives_.value()));
}

void Roster::Stop(Instance& instance, StopReason reason) {
  if (!instance.stopping) Command(LifeOrder::Kind::kKill, instance);
  // The first reason stands, unless the topology or the operator has since had the last word.
  if (!instance.stopping || reason == StopReason::kRemoved || reason == StopReason::kChanged ||
      reason == StopReason::kRestarted) {
    instance.stopping = reason;
    Save(instance);
  }
}

void Roster::SetPaused(Instance& instance, bool paused, bool by_budget) {
  instance.paused = paused;
  context_.may_have_paused |= paused;
  instance.filled_disk.reset();
  instance.halted = paused && by_budget ? std::optional(true) : std::nullopt;
  instance.frozen = false;
  Save(instance);
  if (instance.phase == Phase::kLiving) {
    Command(paused ? LifeOrder::Kind::kFreeze : LifeOrder::Kind::kThaw, instance);
  }
  if (paused) return;
  MarkChanged(AgentOf(instance.name));
  for (const std::string& mailbox : MailboxesOf(instance.name))
    context_.Raise(SignalKind::kMail, mailbox);
}

void Roster::Wake(Instance& instance) {
  if (std::exchange(instance.frozen, false)) Command(LifeOrder::Kind::kThaw, instance);
}

void Roster::WakeReaders(std::string_view mailbox) {
  const PolicyNode* node = context_.policy.Find(AgentOf(mailbox));
  if (node == nullptr) return;
  const auto wake = [&](const PolicyNode* reader) {
    if (reader->agent == nullptr || !reader->agent->idle) return;
    for (auto& [name, instance] : crews_.at(reader->name)) {
      if (node->name == mailbox || name == mailbox) Wake(instance);
    }
  };
  wake(node);
  if (node->queue != nullptr) std::for_each(node->targets.begin(), node->targets.end(), wake);
}

void Roster::Create(const std::string& name, const std::string& creator) {
  Save(crews_[std::string(AgentOf(name))][name] = {.name = name, .creator = creator});
  MarkChanged(AgentOf(name));
}

void Roster::Remove(Instance& instance) {
  if (instance.phase == Phase::kLiving) return Stop(instance, StopReason::kRemoved);
  if (instance.creator && instance.lives > 0 && kept_volumes_.Keep(instance, KeptFor::kCheck)) {
    Command(LifeOrder::Kind::kCheckVolume, instance);
  }
  Erase(instance);
}

void Roster::VolumeChecked(const std::string& volume, bool has_unsaved_work) {
  const KeptVolume* kept = kept_volumes_.Find(volume);
  if (kept == nullptr || kept->why != KeptFor::kCheck) return;
  if (has_unsaved_work) return kept_volumes_.MarkUnsaved(volume);
  kept_volumes_.Forget(volume);
  orders_.push_back({LifeOrder::Kind::kRemoveVolume, {.volume = volume}});
}

void Roster::Erase(Instance& instance) {
  const std::string name = instance.name;
  if (instance.creator) grants_.RevokeAll(name);
  if (instance.sent > 0) sent_by_erased_.Add(static_cast<int64_t>(instance.sent));
  context_.ledger.Erase(Key(Table::kInstance, name));
  context_.ledger.Erase(Key(Table::kProgress, name));
  const auto crew = crews_.find(AgentOf(name));
  crew->second.erase(name);
  if (crew->second.empty()) crews_.erase(crew);
  context_.Raise(SignalKind::kInstance, name);
  AnnounceClosures(name);
  MarkChanged(AgentOf(name));
}

void Roster::Forfeit(const MessageRecord& record, const LifeOutcome* ending) {
  const Instance* holder = FindLiving(record.delivery->life);
  const std::string& name = record.delivery->to;
  if (holder != nullptr && IsBlameless(*holder)) {
    return flow_.Return(record, Format("{} {}", name, Explain(*holder->stopping)));
  }
  AttemptResult finding{.ended = wire::Ended::kLost};
  if (holder != nullptr && holder->stopping) {
    finding = {.ended = wire::Ended::kTimeout, .error = name + " was stopped at its timeout"};
  } else if (ending != nullptr) {
    finding.ended = ending->limit.value_or(finding.ended);
    finding.exit_code = ending->exit_code;
    finding.signal = ending->signal;
    finding.error = Format("{} {} while it held the message", name, ending->how);
  } else {
    finding.error = Format("the process in {} that held the message ended", name);
  }
  flow_.Retry(record, std::move(finding), /*back_off=*/false);
}

void Roster::LifeEnded(Instance& instance, LifeOutcome ending) {
  const Agent* agent = context_.policy.FindAgent(AgentOf(instance.name));
  BlameHost(instance, ending);
  const bool blameless = IsBlameless(instance);
  const bool is_shortage = instance.stopping == StopReason::kShortage;
  if (instance.stopping == StopReason::kTimeout) {
    ending = {.how = "timed out"};
    if (agent != nullptr && agent->timeout)
      ending.how += " after " + FormatDuration(*agent->timeout);
  } else if (blameless && !ending.exit_code && !is_shortage) {
    ending = {.how = std::string(Explain(*instance.stopping))};
  }
  for (const MessageId id : flow_.table().HeldBy(instance.life)) {
    Forfeit(flow_.table().Get(id), &ending);
  }
  NoteReleases();
  living_.erase(instance.life);
  Command(LifeOrder::Kind::kForget, instance);
  const std::optional<StopReason> reason = std::exchange(instance.stopping, std::nullopt);
  const bool ok = blameless || ending.ok();
  instance.ending = std::move(ending);
  instance.phase = Phase::kIdle;
  if (!blameless) DecideNextLife(instance, *agent);
  if (is_shortage || reason == StopReason::kInterrupted) BackOffForHost(instance, *reason);
  SettleVolume(instance, agent, instance.failed || !ok);
  if (std::exchange(instance.empties_volume, std::nullopt)) EmptyVolume(instance);

  core::LifeEnded event{instance.name, instance.life, instance.ending->how, ok && !is_shortage,
                        instance.ending->exit_code};
  if (instance.due) event.restart_in_ms = *instance.due - context_.now;
  context_.Record(event);
  if (reason == StopReason::kRemoved) return Remove(instance);
  Save(instance);
  MarkChanged(AgentOf(instance.name));
  if (instance.phase == Phase::kGone) AnnounceClosures(instance.name);
}

void Roster::SettleVolume(const Instance& instance, const Agent* agent, bool failed) {
  const bool keep = agent != nullptr &&
                    (agent->keep == Keep::kAlways || (agent->keep == Keep::kFailed && failed));
  if (keep) kept_volumes_.Keep(instance, std::nullopt);
  if (instance.creator || instance.volume == instance.name) return;
  grants_.RevokeAll(instance.name);
  if (!keep) Command(LifeOrder::Kind::kRemoveVolume, instance);
}

void Roster::AnnounceClosures(std::string_view instance) {
  std::vector<std::string> mailboxes = {std::string(instance), std::string(AgentOf(instance))};
  if (const Agent* agent = context_.policy.FindAgent(AgentOf(instance))) {
    for (std::string& shared : SharedMailboxesOf(*agent)) mailboxes.push_back(std::move(shared));
  }
  for (const std::string& mailbox : mailboxes) {
    context_.Raise(SignalKind::kMail, mailbox);
    context_.Raise(SignalKind::kRoom, mailbox);
  }
}

void Roster::NoteDelivery(Instance& instance, const wire::Message& message) {
  instance.active_at = context_.now;
  ++instance.received;
  if (!message.reply_to) instance.last_received = message.id;
  if (!std::exchange(instance.worked, true)) return Save(instance);
  context_.ledger.Put(Key(Table::kProgress, instance.name), InstanceProgress::Encode(instance));
}

void Roster::NoteReleases() {
  for (const Release& release : flow_.TakeReleases()) {
    Instance* instance = FindLiving(release.life);
    if (instance == nullptr) continue;
    instance->active_at = context_.now;
    instance->finished_work |= release.finished_work;
    if (release.failed && !std::exchange(instance->failed, true)) Save(*instance);
    const Agent* agent = context_.policy.FindAgent(AgentOf(instance->name));
    if (agent != nullptr && IsElastic(*agent)) MarkChanged(agent->name);
  }
}

std::vector<std::string> Roster::SharedMailboxesOf(const Agent& agent) const {
  std::vector<std::string> mailboxes;
  if (agent.replicas) mailboxes.push_back(agent.name);
  for (const PolicyNode* source : context_.policy.Find(agent.name)->sources) {
    if (source->queue != nullptr) mailboxes.push_back(source->name);
  }
  return mailboxes;
}

std::vector<std::string> Roster::MailboxesOf(std::string_view reader) const {
  std::vector<std::string> mailboxes = {std::string(reader)};
  const PolicyNode& node = *context_.policy.Find(AgentOf(reader));
  if (node.agent != nullptr && node.agent->replicas) {
    // A named instance is kept for its own conversation, while there is room for another replica.
    if (Find(reader)->creator && CountNamed(node.name) < node.agent->replicas->max)
      return mailboxes;
    mailboxes.push_back(node.name);
  }
  for (const PolicyNode* source : node.sources) {
    if (source->queue != nullptr) mailboxes.push_back(source->name);
  }
  return mailboxes;
}

std::vector<std::string> Roster::Subscribers(const PolicyNode& topic) const {
  std::vector<std::string> mailboxes;
  for (const PolicyNode* reader : topic.targets) {
    const size_t before = mailboxes.size();
    if (reader->agent != nullptr && !reader->agent->fresh) {
      for (const auto& [name, instance] : crews_.at(reader->name)) {
        const bool dormant = IsElastic(*reader->agent) && !instance.creator &&
                             (instance.phase != Phase::kLiving || instance.stopping);
        if (!dormant && !ClosureOf(name)) mailboxes.push_back(name);
      }
    }
    if (mailboxes.size() == before && !ClosureOf(reader->name)) mailboxes.push_back(reader->name);
  }
  return mailboxes;
}

const Instance* Roster::Departed(std::string_view agent) const {
  const Instance* departed = nullptr;
  for (const auto& [name, instance] : crews_.find(agent)->second) {
    if (instance.phase != Phase::kGone) return nullptr;
    if (departed == nullptr || departed->ending->ok()) departed = &instance;
  }
  return departed;
}

size_t Roster::CountNamed(std::string_view agent) const {
  const Crew& crew = crews_.find(agent)->second;
  return std::ranges::count_if(crew,
                               [](const auto& entry) { return entry.second.creator.has_value(); });
}

std::optional<MailboxClosure> Roster::ClosureOf(std::string_view mailbox) const {
  const auto closed = [](std::string why, const Instance* by = nullptr) {
    MailboxClosure closure{{.ended = wire::Ended::kGone, .error = std::move(why)}};
    if (by == nullptr) return closure;
    *closure.finding.error += Format("{} {}, and will not start again", by->name, by->ending->how);
    closure.finding.exit_code = by->ending->exit_code;
    closure.finding.signal = by->ending->signal;
    return closure;
  };
  const PolicyNode* node = context_.policy.Find(AgentOf(mailbox));
  if (node == nullptr ||
      (node->agent == nullptr && node->queue == nullptr && node->name != kOperator)) {
    return Undeclared(Format("{} was removed from the topology", mailbox));
  }
  if (node->name != mailbox) {
    const Instance* instance = Find(mailbox);
    if (instance == nullptr || instance->stopping == StopReason::kRemoved) {
      return closed(Format("{} was stopped", mailbox));
    }
    return instance->phase == Phase::kGone ? std::optional(closed("", instance)) : std::nullopt;
  }
  if (node->agent != nullptr) {
    const Instance* departed = Departed(mailbox);
    return departed != nullptr ? std::optional(closed("", departed)) : std::nullopt;
  }
  if (node->queue == nullptr) return std::nullopt;
  const Instance* departed = nullptr;
  for (const PolicyNode* reader : node->targets) {
    if (reader->agent == nullptr || (departed = Departed(reader->name)) == nullptr)
      return std::nullopt;
  }
  if (departed == nullptr) return std::nullopt;
  MailboxClosure closure = closed(Format("nobody is left to read {}: ", mailbox), departed);
  closure.requests_only = true;
  return closure;
}

std::optional<MailboxClosure> Roster::ClosureFor(std::string_view mailbox, MessageKind kind,
                                                 const std::optional<std::string>& base) const {
  std::optional<MailboxClosure> closure = ClosureOf(mailbox);
  if (closure && (!closure->requests_only || kind == MessageKind::kRequest)) return closure;
  if (!base) return std::nullopt;
  const PolicyNode& node = *context_.policy.Find(AgentOf(mailbox));
  if (std::ranges::count(TemplatesOf(node), *base) > 0) return std::nullopt;
  return Undeclared(Format("{} no longer has the template {}", node.name, *base));
}

}  // namespace bulkhead::core
