#include "broker/core/deadlocks.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {
namespace {

constexpr size_t kMostWarnings = 8;
constexpr size_t kMostWaitsTold = 12;

// So that a cycle is told in the order in which it came about, and the same way every time.
void EndWithNewest(WaitGraph::Cycle& cycle) {
  std::ranges::rotate(cycle, std::ranges::max_element(cycle, {}, &Call::turn) + 1);
}

std::vector<std::string> NamesIn(const WaitGraph::Cycle& cycle) {
  std::vector<std::string> names;
  for (const Call* call : cycle) names.push_back(call->caller);
  names.push_back(cycle.front()->caller);
  return names;
}

std::string TellWaits(const std::vector<const Call*>& calls) {
  std::vector<std::string> waits;
  for (const Call* call : calls) {
    if (waits.size() == kMostWaitsTold) {
      waits.push_back(Format("and {} more", calls.size() - kMostWaitsTold));
      break;
    }
    waits.push_back(Format("{} waits for {}", call->caller, Excerpt(WhatIsAwaited(*call))));
  }
  return Join(waits);
}

}  // namespace

std::optional<Deadlock> Deadlocks::ClosedBy(const Call& call) {
  if (!parts_.clients.SerialReaderOf(call.client.life)) return std::nullopt;
  is_watching_ = true;
  NoteChange();
  const WaitGraph::Cycle cycle = WaitGraph(parts_, WaitGraph::Proof::kCertain).CycleThrough(call);
  if (cycle.empty()) return std::nullopt;
  return Deadlock{call.turn, NamesIn(cycle)};
}

std::optional<Deadlock> Deadlocks::Sweep() {
  if (!next_sweep_ || *next_sweep_ > parts_.context.now) return std::nullopt;
  next_sweep_.reset();
  is_watching_ = false;
  WaitGraph graph(parts_, WaitGraph::Proof::kCertain);
  for (const auto& [life, instance] : parts_.roster.living()) {
    const std::vector<const Call*> calls = parts_.context.waits.SomeOf(life, kMostWaitsTold);
    const bool is_blocked = graph.AddReader(life);
    is_watching_ |= is_blocked || std::ranges::any_of(calls, [](const Call* call) {
                      return CauseOfWait(*call).has_value();
                    });
  }
  std::vector<WaitGraph::Cycle> cycles = graph.Cycles();
  if (cycles.empty()) return std::nullopt;
  EndWithNewest(cycles[0]);
  NoteChange();
  return Deadlock{cycles[0].back()->turn, NamesIn(cycles[0])};
}

std::optional<std::string> Deadlocks::AllWait() const {
  if (parts_.flow.table().pending() > 0) return std::nullopt;
  for (const std::string& mailbox : parts_.flow.mailboxes().Occupied()) {
    const MailboxDepth depth = parts_.flow.mailboxes().DepthOf(mailbox);
    if (mailbox != kOperator && depth.messages > depth.held) return std::nullopt;
  }
  std::vector<const Call*> waits;
  for (const auto& [agent, crew] : parts_.roster.crews()) {
    for (const auto& [name, instance] : crew) {
      if (instance.paused || instance.phase == Phase::kBackingOff) return std::nullopt;
      if (instance.phase != Phase::kLiving) continue;
      // A life that holds a message is at work on it, however many more it would take.
      const bool is_at_work = parts_.flow.table().CountHeldBy(instance.life) > 0;
      const auto calls = parts_.context.waits.SomeOf(instance.life, kMostWaitsTold);
      const auto wait = std::ranges::find_if(calls, [&](const Call* call) {
        return !WhatIsAwaited(*call).empty() &&
               !(is_at_work && std::holds_alternative<wire::Recv>(call->command));
      });
      if (wait == calls.end()) return std::nullopt;
      waits.push_back(*wait);
    }
  }
  if (waits.empty()) return std::nullopt;
  return "every agent waits, and none has mail: " + TellWaits(waits);
}

std::vector<std::string> Deadlocks::Warnings() const {
  WaitGraph graph(parts_, WaitGraph::Proof::kSuspected);
  for (const auto& [life, instance] : parts_.roster.living()) graph.AddWorker(life);
  std::vector<std::string> warnings;
  for (WaitGraph::Cycle& cycle : graph.Cycles()) {
    if (warnings.size() == kMostWarnings) break;
    EndWithNewest(cycle);
    warnings.push_back(
        Format("{} may be a deadlock: {}", Join(NamesIn(cycle), " → "), TellWaits(cycle)));
  }
  if (!warnings.empty()) return warnings;
  if (std::optional<std::string> all_wait = AllWait()) warnings.push_back(std::move(*all_wait));
  return warnings;
}

}  // namespace bulkhead::core
