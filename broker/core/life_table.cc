// The course of an agent's life, from its launch or adoption to the clearing of its folder.
#include "broker/core/life_table.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/policy.h"
#include "topologies/names.h"

namespace bulkhead::core {

LifeEffects LifeTable::Apply(const LifeTableCommand& command, const SessionView* session) {
  session_ = session;
  if (session != nullptr) topology_ = session->topology();
  std::visit([this](const auto& fields) { On(fields); }, command);
  if (!snapshot_) {
    for (auto& [id, visitor] : visitors_) {
      if (!visitor.visit) visitor.visit = FindOrMakeVisit(visitor.place);
    }
    if (leftovers_.empty()) LaunchWaiting();
  } else if (!snapshot_->ordered) {
    snapshot_->ordered = FreezeForSnapshot();
  }
  std::erase_if(lives_, [](const auto& entry) { return entry.second.state == LifeState::kGone; });
  return std::exchange(effects_, {});
}

void LifeTable::Raise(LifeRecord& life, LifeEvent event) {
  const std::optional<LifeState> next = NextState(life.state, event);
  if (!next) return;
  const bool was_killed = event == LifeEvent::kKilled || IsBeingKilled(life.place.life);
  const bool was_idle = std::exchange(life.state, *next) == LifeState::kIdle;
  switch (life.state) {
    case LifeState::kWaiting:
    case LifeState::kAdopting:
      return;
    case LifeState::kStarting:
      return Issue(SandboxOrder::Kind::kCreate, life);
    case LifeState::kIdle:
      Tell(NoteFrozen{life.place.life, true});
      return FreezeOrThaw(life);
    case LifeState::kRunning:
    case LifeState::kInSnapshot:
      if (was_idle) Tell(NoteFrozen{life.place.life, false});
      return FreezeOrThaw(life);
    case LifeState::kCancelling:
    case LifeState::kKilling:
      return Issue(SandboxOrder::Kind::kKill, life);
    case LifeState::kEnded:
      return ReportEnding(life, was_killed);
    case LifeState::kGone:
      if (life.after_visit) Follow({*life.after_visit, life.place});
      return Clear(life.place.life);
  }
}

void LifeTable::On(const OrdersStored& stored) {
  for (const LifeOrder& order : stored.orders) Follow(order);
}

void LifeTable::On(const KillAllLives& /*kill*/) {
  for (const auto& [id, life] : lives_) Follow({LifeOrder::Kind::kKill, life.place});
}

void LifeTable::Follow(const LifeOrder& order) {
  using Kind = LifeOrder::Kind;
  const bool disturbs = order.kind != Kind::kStart && order.kind != Kind::kForget;
  if (snapshot_ && disturbs) return snapshot_->put_off.push_back(order);
  const auto found = lives_.find(order.place.life);
  LifeRecord* const life = found == lives_.end() ? nullptr : &found->second;
  switch (order.kind) {
    case Kind::kStart:
      lives_.emplace(order.place.life, LifeRecord{.place = order.place});
      return;
    case Kind::kKill:
      if (life == nullptr) return;
      if (life->state == LifeState::kEnded) return ReportEnding(*life, /*was_killed=*/true);
      return Raise(*life, LifeEvent::kKilled);
    case Kind::kFreeze:
    case Kind::kThaw:
      if (life == nullptr) return;
      life->place.paused = order.kind == Kind::kFreeze;
      return life->state == LifeState::kIdle ? Raise(*life, LifeEvent::kWoken)
                                             : FreezeOrThaw(*life);
    case Kind::kForget:
      return life == nullptr ? void() : Raise(*life, LifeEvent::kForgotten);
    case Kind::kEmptyVolume:
      if (LifeRecord* const visit = VisitTo(order.place.volume)) {
        visit->after_visit = order.kind;
        return Raise(*visit, LifeEvent::kKilled);
      }
      return effects_.orders.push_back({SandboxOrder::Kind::kEmptyVolume, order.place});
    case Kind::kRemoveVolume:
      return effects_.orders.push_back({SandboxOrder::Kind::kRemoveVolume, order.place});
    case Kind::kCheckVolume:
      return effects_.orders.push_back({SandboxOrder::Kind::kCheckVolume, order.place});
  }
}

void LifeTable::LaunchWaiting() {
  for (auto& [id, life] : lives_) {
    if (life.state != LifeState::kWaiting) continue;
    // Only one box at a time can mount a volume that has layers, and the agent comes first.
    LifeRecord* const visit = IsVisit(id) ? nullptr : VisitTo(life.place.volume);
    if (visit == nullptr) {
      Raise(life, LifeEvent::kTurnCame);
    } else if (!IsBeingKilled(visit->place.life)) {
      Raise(*visit, LifeEvent::kKilled);
    }
  }
}

void LifeTable::On(const SessionLoaded& loaded) {
  session_name_ = session_->name();
  epoch_ = loaded.epoch;
  NoteReboot(loaded.lives);
  leftovers_.insert(clearing_.begin(), clearing_.end());
  for (const FoundLife& found : loaded.lives) {
    const InstanceRef& place = found.place;
    // Without a folder, the last broker ended between storing this life and launching it.
    const bool began = loaded.folders.contains(place.life) && !clearing_.contains(place.life);
    const auto [entry, is_new] = lives_.emplace(place.life, LifeRecord{.place = place});
    LifeRecord& life = entry->second;
    if (is_new && began) {
      life = {.state = LifeState::kAdopting, .place = place, .fallback = found.fallback};
      Issue(SandboxOrder::Kind::kAdopt, life);
    }
    // The store may have lost the reason for a kill, which is then no fault of the agent's.
    if (IsBeingKilled(place.life)) life.outcome.shortage = "a working store";
    // An idle box is thawed too, so that its clients can connect again.
    Follow({place.paused ? LifeOrder::Kind::kFreeze : LifeOrder::Kind::kThaw, place});
    KeepWhileEntered(life);  // A detached command may run in it.
    if (life.state == LifeState::kEnded) ReportEnding(life, /*was_killed=*/false);
  }
  ClearLeftovers(loaded);
}

void LifeTable::ClearLeftovers(const SessionLoaded& loaded) {
  std::set<std::string> needed = session_->Volumes();
  for (const auto& [id, life] : lives_) {
    needed.insert(life.place.volume);
    if (IsVisit(id) || session_->IsLiving(id)) continue;
    leftovers_.insert(id);
    Follow({LifeOrder::Kind::kKill, life.place});
  }
  for (const LifeId stale : loaded.folders) {
    if (lives_.contains(stale)) continue;
    leftovers_.insert(stale);
    Clear(stale);
  }
  // The store may have lost a leftover's start. A new life with the same number would be taken for
  // it, and be blamed for its end.
  const auto visits = leftovers_.lower_bound(kFirstVisit);
  if (visits != leftovers_.begin()) Tell(SkipLifeNumbers{*std::prev(visits)});
  for (const std::string& volume : loaded.volumes) {
    if (IsTemporaryVolume(volume) && !needed.contains(volume)) {
      Follow({LifeOrder::Kind::kRemoveVolume, {.volume = volume}});
    }
  }
}

// A reboot ends every box. So if any box still runs, a box that has vanished crashed by itself.
void LifeTable::NoteReboot(const std::vector<FoundLife>& found) {
  const bool has_survivor = std::ranges::any_of(found, &FoundLife::is_undisturbed);
  for (const FoundLife& box : found) {
    if (lives_.contains(box.place.life) || (has_survivor && !box.was_interrupted)) continue;
    // A power cut may have taken the folder's files, which are not synced.
    const bool has_run = box.has_run || session_->IsAtWork(box.place.life);
    if (has_run && box.has_vanished) Tell(NoteVanished{box.place.life});
  }
}

void LifeTable::On(const BoxOpened& opened) {
  LifeRecord& life = lives_.at(opened.life);
  life.box = opened;
  FreezeOrThaw(life);
}

void LifeTable::On(const BoxStarted& started) {
  LifeRecord& life = lives_.at(started.life);
  proven_kinds_.insert(life.box->kind);
  Raise(life, LifeEvent::kStarted);
  if (CanRetire(life)) Issue(SandboxOrder::Kind::kWatchVisitors, life);
}

void LifeTable::On(const BoxIdled& idled) {
  LifeRecord& life = lives_.at(idled.life);
  if (!life.place.paused) Raise(life, LifeEvent::kIdled);
}

void LifeTable::FreezeOrThaw(LifeRecord& life) {
  if (life.settled) life.settled = Result<void>();
  if (!life.box || IsBeingKilled(life.place.life)) return;
  const bool frozen =
      life.place.paused || life.state == LifeState::kIdle || life.state == LifeState::kInSnapshot;
  if (std::exchange(life.box->is_frozen, frozen) == frozen) return;
  life.settled.reset();
  Issue(frozen ? SandboxOrder::Kind::kFreeze : SandboxOrder::Kind::kThaw, life);
}

void LifeTable::On(const BoxSettled& settled) {
  LifeRecord& life = lives_.at(settled.life);
  if (!settled.result && life.box) {
    // The state follows the box, so that the next call or mail tries to thaw it again.
    life.box->is_frozen = settled.is_frozen;
    if (!life.place.paused) Raise(life, settled.is_frozen ? LifeEvent::kIdled : LifeEvent::kWoken);
  }
  life.settled = settled.result;
}

void LifeTable::On(const BoxEnded& ended) {
  LifeRecord& life = lives_.at(ended.life);
  const std::string kind = life.box ? life.box->kind : "";
  life.box.reset();
  life.settled = Result<void>();
  if (ended.never_ran && life.state == LifeState::kAdopting) {
    life.fallback.clear();
    return Raise(life, LifeEvent::kNeverRan);
  }
  if (ended.refusal && CanFallBack(life)) {
    const std::string next = topologies::KindsOf(*DeclarationOf(ended.life)).at(++life.choice);
    life.fallback +=
        Format("{}{} is down: {}", life.fallback.empty() ? "" : "; ", kind, *ended.refusal);
    Tell(FellBack{life.place.instance, ended.life, kind, next, *ended.refusal});
    return Raise(life, LifeEvent::kRefused);
  }
  LifeOutcome& outcome = life.outcome;
  const std::optional<std::string> lacked = std::exchange(outcome, ended.outcome).shortage;
  if (lacked && !outcome.limit) outcome.shortage = lacked;
  // A back end that has never answered is more likely missing than down for a while.
  if (ended.refusal && proven_kinds_.contains(kind)) outcome.shortage = "a box of " + kind;
  if (outcome.shortage) {
    outcome.how = Format("lacked {}, and {}", *outcome.shortage, outcome.how);
  } else if (outcome.no_sandbox && !IsVisit(ended.life)) {
    sandbox_failure_ = Fail(Code::kFailed, "{} {}", life.place.instance, outcome.how);
  }
  Raise(life, LifeEvent::kEnded);
}

// While the store is closed, only a life that was killed may be forgotten: `down` waits for that.
void LifeTable::ReportEnding(LifeRecord& life, bool was_killed) {
  const LifeId id = life.place.life;
  if (session_ != nullptr && session_->IsLiving(id)) return Tell(EndLife{id, life.outcome});
  if (session_ != nullptr || was_killed || IsVisit(id)) Raise(life, LifeEvent::kForgotten);
}

void LifeTable::Clear(LifeId life) {
  if (!clearing_.insert(life).second) return;
  effects_.orders.push_back({SandboxOrder::Kind::kClear, {.life = life}});
}

void LifeTable::On(const FolderCleared& cleared) {
  clearing_.erase(cleared.life);
  leftovers_.erase(cleared.life);
}

void LifeTable::Issue(SandboxOrder::Kind kind, const LifeRecord& life) {
  effects_.orders.push_back({kind, life.place, life.choice, life.fallback});
}

bool LifeTable::CanFallBack(const LifeRecord& life) const {
  const topologies::Agent* agent = DeclarationOf(life.place.life);
  return life.state == LifeState::kStarting && agent != nullptr &&
         life.choice + 1 < topologies::KindsOf(*agent).size();
}

const topologies::Agent* LifeTable::DeclarationOf(LifeId life) const {
  const LifeRecord* record = Find(life);
  if (record == nullptr) return nullptr;
  const auto found = std::ranges::find(topology_->agents, AgentOf(record->place.instance),
                                       &topologies::Agent::name);
  return found == topology_->agents.end() ? nullptr : &*found;
}

const LifeTable::LifeRecord* LifeTable::Find(LifeId life) const {
  const auto found = lives_.find(life);
  return found == lives_.end() ? nullptr : &found->second;
}

LifeState LifeTable::StateOf(LifeId life) const {
  const LifeRecord* record = Find(life);
  return record == nullptr ? LifeState::kGone : record->state;
}

bool LifeTable::IsStarting(LifeId life) const {
  const LifeState state = StateOf(life);
  return state == LifeState::kWaiting || NextState(state, LifeEvent::kStarted);
}

bool LifeTable::IsBeingKilled(LifeId life) const {
  const LifeState state = StateOf(life);
  return state == LifeState::kCancelling || state == LifeState::kKilling;
}

void LifeTable::Describe(LifeId life, AgentInfo& info) const {
  const LifeRecord* record = Find(life);
  if (record == nullptr) return;
  if (!record->fallback.empty()) info.fallback = record->fallback;
  if (IsStarting(life) && record->state != LifeState::kAdopting) info.state = AgentState::kStarting;
}

Result<void> LifeTable::CheckCanPause(const std::optional<std::string>& agent) const {
  for (const auto& [id, life] : lives_) {
    if (IsVisit(id) || !IsNamedBy(agent, life.place.instance) || !life.box || life.box->pauses)
      continue;
    return Fail(Code::kUnsupported,
                "{} is in a box of {}, which cannot pause; `bulkhead down` stops it and keeps its "
                "volume",
                life.place.instance, life.box->kind);
  }
  return {};
}

std::optional<Result<void>> LifeTable::PauseResult(const std::optional<std::string>& agent) const {
  if (snapshot_) return std::nullopt;  // The orders have been put off.
  Result<void> result;
  for (const auto& [id, life] : lives_) {
    if (IsVisit(id) || !IsNamedBy(agent, life.place.instance)) continue;
    if (!life.settled) return std::nullopt;
    if (!*life.settled) result = *life.settled;
  }
  return result;
}

}  // namespace bulkhead::core
