#include "broker/core/life_commands.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/session_parts.h"

namespace bulkhead::core {
namespace {

// So that a message does not spin between its mailbox and a reader that cannot work.
constexpr Duration kShortageBackoff{500};

}  // namespace

Result<void> Handle(SessionParts& parts, const control::RestartAgent& restart) {
  BH_TRY(parts.view().PlaceOfInstance(restart.agent));
  const std::string_view owner = AgentOf(restart.agent);
  BH_TRY(parts.budgets.CheckUnspent(""));
  BH_TRY(parts.budgets.CheckUnspent(std::string(owner)));
  // A session that ended by itself, as when its only agent exited, goes on with this agent.
  const std::optional<std::string>& lead = parts.context.policy.topology().lead;
  const bool goes_on = parts.run.course == RunPhase::kStopped && parts.run.ok &&
                       (!lead || *lead == owner || parts.roster.Departed(*lead) == nullptr);
  if (parts.run.course != RunPhase::kRunning && !goes_on) return parts.NotRunning();
  parts.context.Record(SessionChanged{"restarted", restart.agent});
  for (auto& [name, instance] : parts.roster.crews().at(std::string(owner))) {
    if (IsNamedBy(restart.agent, name)) {
      parts.roster.Restart(instance, restart.fresh.value_or(false));
    }
  }
  if (!goes_on) return {};
  parts.run.end_when_idle = false;  // The `run` that waited for the end has had it.
  parts.Resume();
  return {};
}

void Handle(SessionParts& parts, const EndLife& end) {
  Instance* instance = parts.roster.FindLiving(end.life);
  if (instance == nullptr) return;
  parts.calls.EndLife(end.life);
  const bool was_named = instance->creator.has_value();
  parts.roster.LifeEnded(*instance, end.ending);
  // A named instance's going may change what the other named instances read.
  if (was_named) parts.calls.WakeAll();
}

void Handle(SessionParts& parts, const NoteVanished& note) {
  Instance* instance = parts.roster.FindLiving(note.life);
  if (instance == nullptr) return;
  parts.roster.Stop(*instance, StopReason::kInterrupted);
  for (const MessageId id : parts.flow.table().HeldBy(note.life)) {
    parts.roster.Forfeit(parts.flow.table().Get(id));
  }
}

void Handle(SessionParts& parts, const SkipLifeNumbers& skip) {
  parts.roster.SkipLifeNumbers(skip.last);
}

void Handle(SessionParts& parts, const FellBack& event) { parts.context.Record(event); }

void Handle(SessionParts& parts, const NoteEntered& note) {
  Instance* instance = parts.roster.FindLiving(note.life);
  if (instance == nullptr || std::exchange(instance->entered, note.entered) == note.entered) return;
  instance->active_at = parts.context.now;
  parts.roster.MarkChanged(AgentOf(instance->name));
}

void Handle(SessionParts& parts, const NoteFrozen& note) {
  Instance* instance = parts.roster.FindLiving(note.life);
  if (instance != nullptr && !instance->paused) instance->frozen = note.frozen;
}

void Handle(SessionParts& parts, const PauseForDisk& pause) {
  Instance* const instance = parts.roster.FindLiving(pause.life);
  if (instance == nullptr || instance->paused || instance->stopping) return;
  parts.roster.SetPaused(*instance, true);
  instance->filled_disk = true;
  parts.roster.Save(*instance);
  parts.context.Record(SessionChanged{
      "paused", Format("{0} was filling the disk; free some room, and then run `bulkhead resume "
                       "{1} {0}`",
                       instance->name, parts.name)});
}

void Handle(SessionParts& parts, const ReturnForShortage& shortage) {
  MessageTable& table = parts.flow.table();
  const std::optional<MessageRecord> held = table.Find(shortage.message);
  if (!held || held->stage != MessageStage::kHeld || held->delivery->life != shortage.life) return;
  parts.flow.Return(*held, Format("{} failed while the host was short of {}", held->delivery->to,
                                  shortage.lacking));
  // A request that had timed out has ended instead.
  const std::optional<MessageRecord> returned = table.Find(shortage.message);
  if (!returned) return;
  MessageRecord delayed = *returned;
  delayed.due = parts.context.now + kShortageBackoff;
  table.Replace(*returned, std::move(delayed));
}

void Handle(SessionParts& parts, const StartForCommand& start) {
  const Result<InstanceRef> place = parts.view().PlaceOfInstance(start.name);
  if (!place || parts.run.course != RunPhase::kRunning || parts.context.replayed_instance) return;
  const topologies::Agent& agent = *parts.context.policy.FindAgent(AgentOf(start.name));
  Instance& instance = *parts.roster.Find(place->instance);
  if (!IsElastic(agent) || agent.fresh || instance.phase != Phase::kIdle || instance.paused) return;
  const size_t taken =
      std::ranges::count_if(parts.roster.crews().at(agent.name), [](const auto& entry) {
        return entry.second.phase == Phase::kLiving || entry.second.phase == Phase::kBackingOff;
      });
  if (taken >= agent.replicas->max) return;
  parts.roster.Start(instance);
  instance.entered = true;
  parts.roster.MarkChanged(agent.name);
}

void Handle(SessionParts& parts, const NoteVolumeChecked& note) {
  parts.roster.VolumeChecked(note.volume, note.has_unsaved_work);
}

void Handle(SessionParts& parts, const ForgetVolume& forget) {
  parts.roster.kept_volumes().Forget(forget.volume);
}

}  // namespace bulkhead::core
