// The members of Roster that decide whether, and when, an instance gets another life.

#include <algorithm>

#include "base/format.h"
#include "broker/core/roster.h"

namespace bulkhead::core {
namespace {

constexpr Duration kShortLife = std::chrono::seconds(10);
constexpr Duration kFirstRestartDelay{100};
constexpr Duration kLongestRestartDelay = std::chrono::seconds(5);
// If the whole host is going down, the other sandboxes and the broker have ended by then.
constexpr Duration kDelayAfterInterruption = std::chrono::seconds(2);
constexpr uint32_t kMostFailedStarts = 5;

Duration DelayAfter(uint32_t failures) {
  const uint32_t doublings = std::clamp(failures, 1U, 16U) - 1;
  return std::min(kFirstRestartDelay * (1 << doublings), kLongestRestartDelay);
}

}  // namespace

void Roster::BoundBackoff(Instance& instance) const {
  if (instance.due) instance.due = std::min(*instance.due, context_.now + kLongestRestartDelay);
}

void Roster::ForgetFailures(Instance& instance) {
  instance.short_lives = instance.shortages = 0;
  if (instance.ending) instance.ending->interrupted.reset();
}

void Roster::BlameHost(Instance& instance, LifeOutcome& ending) {
  if (instance.stopping == StopReason::kInterrupted && ending.limit) instance.stopping.reset();
  if (instance.stopping) return;
  if (ending.interrupted) {
    instance.stopping = StopReason::kInterrupted;
  } else if (ending.shortage) {
    instance.stopping = StopReason::kShortage;
  } else if (ending.no_sandbox && instance.ending && instance.ending->interrupted) {
    // The same declaration ran before the reboot, so a mount or a daemon is not back yet.
    ending.interrupted = true;
    ending.shortage = "a sandbox";
    instance.stopping = StopReason::kShortage;
  }
}

void Roster::BackOffForHost(Instance& instance, StopReason reason) {
  instance.phase = Phase::kBackingOff;
  if (reason == StopReason::kInterrupted) {
    instance.ending->interrupted = true;
    instance.due = context_.now + kDelayAfterInterruption;
    return;
  }
  if (context_.now - instance.born_at >= kShortLife) instance.shortages = 0;
  instance.due = context_.now + DelayAfter(++instance.shortages);
}

bool Roster::IsInterrupted() const {
  const auto is_interrupted = [](const auto& entry) {
    return entry.second->stopping == StopReason::kInterrupted;
  };
  if (!living_.empty()) return std::ranges::all_of(living_, is_interrupted);
  return std::ranges::any_of(crews_, [](const auto& crew) {
    return std::ranges::any_of(crew.second, [](const auto& entry) {
      return entry.second.phase == Phase::kBackingOff && entry.second.ending->interrupted;
    });
  });
}

void Roster::DecideNextLife(Instance& instance, const topologies::Agent& agent) {
  // A life that took a message is no crash loop: that message's attempts bound it.
  const bool is_short = !instance.worked && context_.now - instance.born_at < kShortLife;
  instance.short_lives = is_short ? instance.short_lives + 1 : 0;
  // A place in a range is used again, unless its program will not stay to take work.
  const bool is_place = IsElastic(agent) && !instance.creator;
  if (is_place && instance.worked) return;
  const bool ok = instance.ending->ok();
  const bool again = agent.restart == topologies::Restart::kAlways ||
                     (agent.restart == topologies::Restart::kOnFailure && !ok) ||
                     (is_place && (instance.ending->signal || instance.ending->lost));
  instance.phase = Phase::kGone;
  if (!again) return;
  if (!ok && instance.short_lives >= kMostFailedStarts) {
    instance.ending->how +=
        Format(" (a crash loop: {} short lives in a row)", instance.short_lives);
    return;
  }
  instance.phase = Phase::kBackingOff;
  instance.due = context_.now + DelayAfter(instance.short_lives);
}

void Roster::Restart(Instance& instance, bool fresh) {
  if (instance.stopping == StopReason::kRemoved) return;
  ForgetFailures(instance);
  instance.paused = false;
  instance.halted.reset();
  MarkChanged(AgentOf(instance.name));
  if (instance.phase != Phase::kLiving) {
    if (fresh) EmptyVolume(instance);
    return EndBackoff(instance);
  }
  if (fresh) instance.empties_volume = true;
  Stop(instance, StopReason::kRestarted);
}

void Roster::EmptyVolume(const Instance& instance) {
  const topologies::Agent* agent = context_.policy.FindAgent(AgentOf(instance.name));
  InstanceRef place = PlaceOf(instance);
  if (!instance.creator) place.volume = instance.name;
  // Each life of a fresh agent has a new volume anyway, and those that it keeps are its results.
  if (agent == nullptr || agent->fresh || place.volume.empty()) return;
  kept_volumes_.Forget(place.volume);
  orders_.push_back({LifeOrder::Kind::kEmptyVolume, std::move(place)});
}

}  // namespace bulkhead::core
