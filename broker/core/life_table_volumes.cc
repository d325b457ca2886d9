// The members of LifeTable that decide who may use a volume: visitors, and a snapshot.
#include <algorithm>

#include "base/format.h"
#include "broker/core/life_table.h"
#include "broker/core/policy.h"

namespace bulkhead::core {

void LifeTable::On(const VisitorArrived& arrived) { visitors_[arrived.visitor] = {arrived.place}; }

std::optional<Result<LifeId>> LifeTable::FindOrMakeVisit(const InstanceRef& place) {
  if (AgentUsing(place.volume) != nullptr) return std::nullopt;
  if (const LifeRecord* visit = VisitTo(place.volume)) {
    if (IsBeingKilled(visit->place.life)) return std::nullopt;
    if (visit->place.root == place.root) return visit->place.life;
    return Error{Code::kConflict, "another command has that volume open on another template"};
  }
  if (session_ == nullptr) return Error{Code::kUnavailable, "the session is not loaded"};
  const uint64_t number =
      static_cast<uint64_t>(kFirstVisit) | uint64_t{epoch_} << 32 | ++visits_made_;
  LifeRecord& visit = lives_[LifeId{number}];
  visit.place = {place.instance, LifeId{number}, place.volume, false,
                 place.base,     false,          place.root};
  // A volume that has been removed is replaced by an empty one, for this visit alone.
  if (place.volume.empty() ||
      (IsTemporaryVolume(place.volume) && !session_->Volumes().contains(place.volume))) {
    visit.place.volume = Format("{}{}{}", place.instance, kTemporaryVolumeMark, number);
    visit.after_visit = LifeOrder::Kind::kRemoveVolume;
  }
  return visit.place.life;
}

std::optional<Result<LifeId>> LifeTable::AdmissionOf(VisitorId visitor) const {
  if (snapshot_ || !visitors_.contains(visitor)) return std::nullopt;
  const auto& [place, visit] = visitors_.at(visitor);
  const LifeRecord* life = AgentUsing(place.volume);
  if (life == nullptr) {
    if (!visit || !*visit) return visit;
    life = Find(**visit);
  }
  if (life == nullptr) {
    return Error{Code::kFailed, "no sandbox could be made over the volume; broker.log says why"};
  }
  if (!CanEnter(life->place.life)) return std::nullopt;
  return life->place.life;
}

// A command may be opened in a box that is still starting, unless the life may move to another.
bool LifeTable::CanEnter(LifeId life) const {
  const LifeRecord* record = Find(life);
  return record != nullptr && record->box && !IsBeingKilled(life) && !CanFallBack(*record);
}

void LifeTable::On(const VisitorLeft& left) {
  const auto visit_of = [](const Visitor& visitor) {
    return visitor.visit && *visitor.visit ? std::optional(**visitor.visit) : std::nullopt;
  };
  const std::optional<LifeId> visit = visit_of(visitors_.extract(left.visitor).mapped());
  const auto stays = [&](const auto& other) { return visit_of(other.second) == visit; };
  if (!visit || std::ranges::any_of(visitors_, stays)) return;
  Follow({LifeOrder::Kind::kKill, {.life = *visit}});
}

void LifeTable::On(const LifeEntered& entered) {
  if (!CanEnter(entered.life)) return;
  LifeRecord& life = lives_.at(entered.life);
  Raise(life, LifeEvent::kWoken);
  KeepWhileEntered(life);
}

bool LifeTable::CanRetire(const LifeRecord& life) const {
  const topologies::Agent* agent = DeclarationOf(life.place.life);
  return !IsVisit(life.place.life) && agent != nullptr && IsElastic(*agent);
}

// The scheduler retires no replica in which a command runs. A box that is starting is watched from
// its start on.
void LifeTable::KeepWhileEntered(const LifeRecord& life) {
  if (!CanRetire(life)) return;
  Tell(NoteEntered{life.place.life, true});
  if (life.box && !IsStarting(life.place.life)) Issue(SandboxOrder::Kind::kWatchVisitors, life);
}

void LifeTable::On(const BoxVacated& vacated) { Tell(NoteEntered{vacated.life, false}); }

// Someone who has entered the volume since the search began may have changed it.
void LifeTable::On(const VolumeSearched& searched) {
  Tell(NoteVolumeChecked{searched.volume, searched.has_unsaved_work ||
                                              searched.visits_made != visits_made_ ||
                                              IsMounted(searched.volume, std::nullopt)});
}

void LifeTable::On(const BeginSnapshotFreeze& begin) {
  BH_CHECK(!snapshot_);
  snapshot_ = SnapshotFreeze{begin.refuses_remote_files};
}

// A box that is starting or dying may still write, and cannot be frozen, so it is waited for.
std::optional<Result<void>> LifeTable::FreezeForSnapshot() {
  const auto is_clearing = [&](LifeId leftover) { return clearing_.contains(leftover); };
  if (std::ranges::any_of(leftovers_, is_clearing)) return std::nullopt;
  std::vector<LifeRecord*> writers;
  for (auto& [id, life] : lives_) {
    const topologies::Agent* agent = DeclarationOf(id);
    const bool has_box = NextState(life.state, LifeEvent::kEnded).has_value();
    if (!has_box || (agent != nullptr && agent->fresh && !IsVisit(id))) continue;
    if (Result<void> here = CheckFilesAreHere(id); !here) {
      if (snapshot_->refuses_remote_files) return here;
    } else if (NextState(life.state, LifeEvent::kSnapshotBegan)) {
      writers.push_back(&life);
    } else {
      return std::nullopt;
    }
  }
  for (LifeRecord* life : writers) Raise(*life, LifeEvent::kSnapshotBegan);
  return Result<void>();
}

std::optional<Result<void>> LifeTable::SnapshotFreezeResult() const {
  for (const auto& [id, life] : lives_) {
    const bool is_frozen = life.settled && *life.settled;
    if (life.state == LifeState::kInSnapshot && !is_frozen) return life.settled;
  }
  return snapshot_ ? snapshot_->ordered : std::nullopt;
}

// A box that was paused meanwhile is not thawed, even for a moment.
void LifeTable::On(const EndSnapshotFreeze& /*end*/) {
  const std::vector<LifeOrder> put_off = std::move(snapshot_->put_off);
  snapshot_.reset();
  for (const LifeOrder& order : put_off) Follow(order);
  for (auto& [id, life] : lives_) Raise(life, LifeEvent::kSnapshotEnded);
}

Result<void> LifeTable::CheckFilesAreHere(LifeId life) const {
  const LifeRecord* record = Find(life);
  if (record == nullptr || !record->box || record->box->shares_volume) return {};
  return Fail(Code::kUnsupported,
              "the files of {} are in a box of {} until it ends; `bulkhead down {}` brings them "
              "here",
              record->place.instance, record->box->kind, session_name_);
}

bool LifeTable::IsMounted(std::string_view volume, const std::optional<std::string>& root) const {
  return std::ranges::any_of(lives_, [&](const auto& entry) {
    const InstanceRef& place = entry.second.place;
    // A life that is being killed may still be on the template that its agent had before.
    return place.volume == volume && (!root || place.root == root || IsBeingKilled(entry.first));
  });
}

LifeTable::LifeRecord* LifeTable::VisitTo(std::string_view volume) {
  for (auto entry = lives_.lower_bound(kFirstVisit); entry != lives_.end(); ++entry) {
    LifeRecord& visit = entry->second;
    if (visit.place.volume == volume && visit.state != LifeState::kGone) return &visit;
  }
  return nullptr;
}

const LifeTable::LifeRecord* LifeTable::AgentUsing(std::string_view volume) const {
  for (const auto& [id, life] : lives_) {
    if (life.place.volume == volume && life.state != LifeState::kGone && !IsVisit(id)) return &life;
  }
  return nullptr;
}

}  // namespace bulkhead::core
