#include "tests/simulation/world/host.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "broker/core/policy.h"
#include "tests/simulation/world/model.h"
#include "topologies/names.h"

namespace bulkhead::simulation {

using core::LifeId;

void SimulatedHost::Apply(core::LifeTableCommand command) {
  commands_.push_back(std::move(command));
  if (commands_.size() > 1) return;
  for (; !commands_.empty(); commands_.pop_front()) {
    const core::LifeEffects effects = table_.Apply(commands_.front(), tenant_.view());
    for (const core::SandboxOrder& order : effects.orders) CarryOut(order);
    for (const auto& told : effects.for_session) {
      if (std::holds_alternative<core::NoteVanished>(told)) ++counts_["reboot noticed"];
    }
    if (!effects.for_session.empty()) tenant_.ChangeAll(effects.for_session);
  }
}

void SimulatedHost::CarryOut(const core::SandboxOrder& order) {
  using Kind = core::SandboxOrder::Kind;
  const auto contact = [&]() -> Contact& {
    const auto box = boxes_.find(order.place.life);
    Require(box != boxes_.end() && box->second.contact, "an order names a box that is not open");
    return *box->second.contact;
  };
  switch (order.kind) {
    case Kind::kCreate:
      return Create(order);
    case Kind::kAdopt:
      Require(order.fallback == boxes_.at(order.place.life).fallback, "a fall-back was forgotten");
      return Open(boxes_.at(order.place.life), /*is_adopted=*/true);
    case Kind::kKill:
      Require(std::exchange(contact().is_doomed, true) || !is_taking_snapshot_,
              "a box was killed during a snapshot");
      return;
    case Kind::kFreeze:
    case Kind::kThaw:
      contact().wants_frozen = order.kind == Kind::kFreeze;
      return;
    case Kind::kWatchVisitors:
      contact().is_watched = true;
      return;
    case Kind::kClear:
      Require(clearing_.insert(order.place.life).second, "a folder was cleared twice at once");
      return;
    case Kind::kEmptyVolume:
    case Kind::kRemoveVolume:
      return RemoveVolume(order.place.volume);
    case Kind::kCheckVolume:
      return Apply(core::VolumeSearched{order.place.volume, false, table_.visits_made()});
  }
}

void SimulatedHost::Create(const core::SandboxOrder& order) {
  const core::InstanceRef& place = order.place;
  Require(!is_taking_snapshot_, "a box was made during a snapshot");
  Require(!clearing_.contains(place.life), "a box was made in a folder that is being cleared");
  for (const auto& [life, other] : boxes_) {
    if (other.phase == BoxPhase::kDead) continue;
    Require(life != place.life, "two boxes have one number");
    Require(other.place.volume != place.volume, "two boxes have the volume " + place.volume);
    Require(
        other.place.instance != place.instance || core::IsVisit(life) || core::IsVisit(place.life),
        place.instance + " has two live boxes");
  }
  FakeBox& box = boxes_[place.life] = {.place = place, .fallback = order.fallback};
  box.kind = topologies::KindsOf(DeclarationOf(box)).at(order.choice);
  volumes_.insert(place.volume);
  victims_.erase(place.life);
  Open(box, /*is_adopted=*/false);
}

void SimulatedHost::Open(FakeBox& box, bool is_adopted) {
  box.contact = Contact{.is_adopted = is_adopted};
  Apply(core::BoxOpened{box.place.life, box.kind, true, box.kind != kCloud, box.is_frozen});
}

void SimulatedHost::RemoveVolume(const std::string& volume) {
  Require(!is_taking_snapshot_, "a volume was removed during a snapshot");
  for (const auto& [life, box] : boxes_) {
    const bool is_going = box.phase == BoxPhase::kDead || !box.contact || box.contact->is_doomed;
    Require(box.place.volume != volume || is_going, volume + " was removed from under its box");
  }
  volumes_.erase(volume);
}

bool SimulatedHost::HasWork(const FakeBox& box) const {
  const std::optional<Contact>& contact = box.contact;
  if (!contact || contact->knows_end) return false;
  return box.phase != BoxPhase::kRunning || !contact->knows_start || contact->is_doomed ||
         contact->is_watched || contact->wants_frozen;
}

void SimulatedHost::Step(bool faults) {
  std::vector<FakeBox*> busy;
  for (auto& [life, box] : boxes_) {
    if (HasWork(box)) busy.push_back(&box);
  }
  if (!clearing_.empty() && dice_.OneIn(3)) {
    const LifeId life = clearing_.extract(dice_.Pick(clearing_)).value();
    if (const auto box = boxes_.find(life); box != boxes_.end()) {
      if (box->second.phase != BoxPhase::kDead) ++counts_["leftover box destroyed"];
      End(box->second, std::nullopt);
      boxes_.erase(box);
    }
    Apply(core::FolderCleared{life});
  } else if (!busy.empty()) {
    StepBox(*dice_.Pick(busy), faults);
  }
  if (!visitors_.empty()) StepVisitor();
  if (is_taking_snapshot_) StepSnapshot();
}

void SimulatedHost::StepBox(FakeBox& box, bool faults) {
  Contact& contact = *box.contact;
  const LifeId life = box.place.life;
  if (box.phase == BoxPhase::kDead) return ReportEnd(box);
  if (contact.is_doomed && !dice_.OneIn(4)) return End(box, core::LifeOutcome{"was killed"});
  if (box.phase == BoxPhase::kComing) return StepStart(box, faults);
  if (!std::exchange(contact.knows_start, true)) {
    if (contact.is_adopted) ++counts_["adopted"];
    if (contact.is_doomed) ++counts_["came after its kill"];
    return Apply(core::BoxStarted{life});
  }
  if (const std::optional<bool> frozen = std::exchange(contact.wants_frozen, std::nullopt)) {
    if (faults && *frozen && !box.is_frozen && dice_.OneIn(20)) {
      ++counts_["freeze failed"];
      return Apply(core::BoxSettled{life, Error{Code::kFailed, "no freezer"}, false});
    }
    box.is_frozen = *frozen && sabotage_ != Sabotage::kPretendToFreeze;
    return Apply(core::BoxSettled{life, {}, *frozen});
  }
  if (std::exchange(contact.is_watched, false)) Apply(core::BoxVacated{life});
}

void SimulatedHost::StepStart(FakeBox& box, bool faults) {
  const core::LifeOutcome no_sandbox{.how = "could not get a sandbox", .no_sandbox = true};
  if (box.contact->is_adopted) return End(box, std::nullopt);
  if (faults && box.kind == kCloud && is_cloud_down_) {
    End(box, no_sandbox);
    box.ending->refusal = "connection refused";
  } else if (faults && dice_.OneIn(30)) {
    ++counts_["failed to start"];
    End(box, no_sandbox);
  } else {
    box.phase = BoxPhase::kRunning;
    box.has_run = true;
    if (!core::IsVisit(box.place.life)) tenant_.StartAgent(box.place);
  }
}

void SimulatedHost::End(FakeBox& box, std::optional<core::LifeOutcome> outcome,
                        bool is_hosts_fault) {
  if (std::exchange(box.phase, BoxPhase::kDead) == BoxPhase::kDead) return;
  if (outcome) box.ending = core::BoxEnded{box.place.life, *outcome};
  if (is_hosts_fault) victims_.insert(box.place.life);
  tenant_.EndAgent(box.place.life, is_hosts_fault);
}

void SimulatedHost::ReportEnd(FakeBox& box) {
  box.contact->knows_end = true;
  core::BoxEnded ended{box.place.life, {.how = "was lost", .lost = true}};
  if (box.ending) {
    ended = *box.ending;
  } else if (box.contact->is_adopted && !box.has_run) {
    ++counts_["adopted before it ran"];
    ended.never_ran = true;
  } else if (box.contact->is_adopted && box.kind == kCloud) {
    ended.outcome = {.how = "was lost while no broker ran", .interrupted = true};
  }
  if (sabotage_ == Sabotage::kHideHostFaults) ended.outcome.shortage.reset();
  if (tenant_.view() == nullptr) ++counts_["ended while the store was closed"];
  Apply(std::move(ended));
}

void SimulatedHost::Visit(const core::InstanceRef& place) {
  const core::VisitorId visitor{++arrivals_};
  visitors_[visitor] = false;
  Apply(core::VisitorArrived{visitor, place});
}

void SimulatedHost::StepVisitor() {
  auto& [id, has_entered] = dice_.Pick(visitors_);
  const core::VisitorId visitor = id;
  bool leaves = dice_.OneIn(20);
  if (const auto life = has_entered ? std::nullopt : table_.AdmissionOf(visitor)) {
    Require(!is_taking_snapshot_, "a command was let in during a snapshot");
    if (*life) Apply(core::LifeEntered{**life});
    has_entered = *life && core::IsVisit(**life);
    leaves = !has_entered;
    ++counts_[has_entered ? "visit entered" : *life ? "agent entered" : "visitor refused"];
  }
  if (!leaves) return;
  visitors_.erase(visitor);
  if (sabotage_ != Sabotage::kNeverLeaveVisits) Apply(core::VisitorLeft{visitor});
}

void SimulatedHost::TakeSnapshot() {
  if (std::exchange(is_taking_snapshot_, true)) return;
  Apply(core::BeginSnapshotFreeze{dice_.OneIn(2)});
}

void SimulatedHost::StepSnapshot() {
  const std::optional<Result<void>> frozen = table_.SnapshotFreezeResult();
  if (!frozen) return;
  if (*frozen) {
    for (const auto& [life, box] : boxes_) {
      const bool is_copied = core::IsVisit(life) || !DeclarationOf(box).fresh;
      Require(box.phase == BoxPhase::kDead || box.is_frozen || box.kind == kCloud || !is_copied,
              box.place.instance + " ran during a snapshot");
    }
    if (!dice_.OneIn(8)) return;
  }
  ++counts_[*frozen ? "snapshot taken" : "snapshot refused"];
  is_taking_snapshot_ = false;
  Apply(core::EndSnapshotFreeze{});
}

SimulatedHost::FakeBox* SimulatedHost::PickRunning() {
  if (boxes_.empty()) return nullptr;
  FakeBox& box = dice_.Pick(boxes_).second;
  return box.phase == BoxPhase::kRunning ? &box : nullptr;
}

void SimulatedHost::Idle() {
  const FakeBox* const box = PickRunning();
  if (box == nullptr || HasWork(*box) || !box->contact || !DeclarationOf(*box).idle) return;
  const LifeId life = box->place.life;
  if (core::IsVisit(life) || tenant_.view()->IsAtWork(life)) return;
  Apply(core::BoxIdled{life});
  if (table_.StateOf(life) == core::LifeState::kIdle) ++counts_["frozen for being idle"];
}

void SimulatedHost::WakeAll() {
  for (const auto& [life, box] : boxes_) {
    if (table_.StateOf(life) == core::LifeState::kIdle) Apply(core::LifeEntered{life});
  }
}

void SimulatedHost::Crash() {
  if (FakeBox* const box = PickRunning()) End(*box, core::LifeOutcome{"was killed", {}, 9});
}

void SimulatedHost::Vanish() {
  if (FakeBox* const box = PickRunning()) End(*box, std::nullopt);
}

void SimulatedHost::RunShort() {
  const core::LifeOutcome outcome{.how = "failed", .shortage = "memory"};
  if (FakeBox* const box = PickRunning()) End(*box, outcome, /*is_hosts_fault=*/true);
}

void SimulatedHost::LogOut(bool is_whole) {
  const core::LifeOutcome outcome{.how = "was signalled", .interrupted = true};
  for (auto& [life, box] : boxes_) {
    if (box.kind != kCloud && (is_whole || dice_.OneIn(2))) End(box, outcome, true);
  }
}

// The folders are not synced, so a local box's may be lost, wholly or in part.
void SimulatedHost::LosePower() {
  for (auto& [life, box] : boxes_) {
    End(box, std::nullopt, /*is_hosts_fault=*/true);
    if (box.kind != kCloud && dice_.OneIn(4)) box.has_run = false;
  }
  std::erase_if(boxes_,
                [&](const auto& box) { return box.second.kind != kCloud && dice_.OneIn(4); });
}

void SimulatedHost::EndBroker() {
  table_ = {};
  clearing_.clear();
  visitors_.clear();
  is_taking_snapshot_ = false;
  for (auto& [life, box] : boxes_) {
    if (box.contact && box.contact->is_doomed) victims_.erase(life);
    box.contact.reset();
    // Only the broker that saw the ending knew what was behind it.
    if (box.ending) box.ending->refusal.reset();
    if (box.ending && std::exchange(box.ending->outcome.shortage, {})) victims_.erase(life);
  }
}

void SimulatedHost::Load(uint32_t epoch, bool is_new_broker) {
  // A holder that died just before the store failed is taken for ended before its box says why.
  if (!is_new_broker) victims_.clear();
  core::SessionLoaded loaded{.epoch = epoch, .volumes = {volumes_.begin(), volumes_.end()}};
  for (const auto& [life, box] : boxes_) {
    const bool is_dying = box.contact && box.contact->is_doomed && box.phase != BoxPhase::kDead;
    if (is_dying) victims_.insert(life);  // The store may have lost why it was killed.
    if (sabotage_ != Sabotage::kOverlookFolders) loaded.folders.insert(life);
  }
  for (const core::InstanceRef& place : tenant_.view()->Lives()) {
    core::FoundLife& found = loaded.lives.emplace_back(core::FoundLife{place});
    const auto entry = boxes_.find(place.life);
    found.has_vanished = entry == boxes_.end();
    if (found.has_vanished) continue;
    const FakeBox& box = entry->second;
    found.fallback = box.fallback;
    found.has_run = box.has_run || box.ending;
    if (box.kind == kCloud) continue;
    found.is_undisturbed = box.phase != BoxPhase::kDead;
    found.was_interrupted = box.ending && box.ending->outcome.interrupted;
    found.has_vanished = found.was_interrupted || (!found.is_undisturbed && !box.ending);
  }
  Apply(std::move(loaded));
}

bool SimulatedHost::IsFrozen(LifeId life) const {
  const auto box = boxes_.find(life);
  return box != boxes_.end() && box->second.is_frozen;
}

bool SimulatedHost::IsDeadElsewhere(LifeId life) const {
  const auto box = boxes_.find(life);
  return box != boxes_.end() && box->second.kind == kCloud && box->second.phase == BoxPhase::kDead;
}

std::vector<std::string> SimulatedHost::Victims() const {
  std::vector<std::string> instances;
  for (const core::InstanceRef& place : tenant_.view()->Lives()) {
    if (victims_.contains(place.life)) instances.push_back(place.instance);
  }
  return instances;
}

std::optional<std::string> SimulatedHost::Unfinished() const {
  if (is_taking_snapshot_ || !visitors_.empty()) return "a snapshot or a visitor still waits";
  for (const auto& [life, box] : boxes_) {
    if (!tenant_.view()->IsLiving(life)) return box.place.instance + " has a box too many";
    if (HasWork(box)) return box.place.instance + " has a box that is changing";
    if (box.is_frozen != (table_.StateOf(life) == core::LifeState::kIdle)) {
      return box.place.instance + " is wrongly frozen or thawed";
    }
  }
  if (boxes_.size() < tenant_.view()->Lives().size()) return "a life has no box";
  return std::nullopt;
}

void SimulatedHost::RequireNoLeak() const {
  Require(boxes_.empty(), "a box was leaked");
  for (const std::string& volume : volumes_) {
    const bool is_passing = volume.find(core::kTemporaryVolumeMark) != std::string::npos;
    Require(!is_passing || tenant_.view()->Volumes().contains(volume), volume + " was leaked");
  }
}

const topologies::Agent& SimulatedHost::DeclarationOf(const FakeBox& box) const {
  return *std::ranges::find(topology_.agents, core::AgentOf(box.place.instance),
                            &topologies::Agent::name);
}

}  // namespace bulkhead::simulation
