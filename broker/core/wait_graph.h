#pragma once

// Who waits for whom at one instant, as far as that bears on the calls that are added. A call waits
// for a holder or a mailbox, a mailbox for any one of its readers, and a reader or holder for all
// its own calls. What is left once all that can go on is taken away is stuck. Whatever is unknown
// or too large to look at is taken to go on.

#include <deque>

#include "broker/core/locks.h"
#include "broker/core/roster.h"

namespace bulkhead::core {

// The held message whose work a call says that it waits for.
inline std::optional<MessageId> CauseOfWait(const Call& call) {
  if (const auto* ask = std::get_if<wire::Ask>(&call.command)) return ask->cause;
  if (const auto* wait = std::get_if<wire::Wait>(&call.command)) return wait->cause;
  if (const auto* follow = std::get_if<wire::Follow>(&call.command)) return follow->cause;
  if (const auto* lock = std::get_if<wire::Lock>(&call.command)) return lock->cause;
  return std::nullopt;
}

class WaitGraph {
 public:
  struct Parts {
    const Context& context;
    const MessageFlow& flow;
    const Roster& roster;
    const Clients& clients;
    const Locks& locks;
  };
  // kCertain counts only the waits that a serial reader cannot go on without; kSuspected, all.
  enum class Proof { kCertain, kSuspected };
  using Cycle = std::vector<const Call*>;  // Each waits for the next, and the last for the first.

  WaitGraph(const Parts& parts, Proof proof);

  // Adds the calls that keep the life from reading, and returns whether there are any.
  bool AddReader(LifeId life);
  // Adds the calls that keep the life from finishing any work.
  void AddWorker(LifeId life) { VertexOfWork(life, std::nullopt); }
  // Cycles of stuck calls, no two with a call in common. There is one if anything is stuck.
  std::vector<Cycle> Cycles();
  // The shortest cycle through the call, ending with it. Empty if there is none.
  Cycle CycleThrough(const Call& call);

 private:
  using Index = size_t;
  static constexpr Index kFree = 0;
  struct Vertex {
    const Call* call = nullptr;
    std::vector<Index> awaited;
    bool needs_all = true;
    bool stuck = false;
  };

  Index Add(Vertex vertex);
  Index VertexOfCall(const Call& call);
  Index VertexOfReader(LifeId life);
  Index VertexOfWork(LifeId life, std::optional<MessageId> message);
  Index VertexOfRequest(MessageId id);
  Index VertexOfLock(const Call& call, const wire::Lock& lock);
  Index VertexOfMailbox(const std::string& mailbox);
  std::optional<std::vector<Index>> ReadersOf(const std::string& mailbox);
  bool AddCrew(const topologies::Agent& agent, std::vector<Index>& readers);
  std::vector<const Call*> BlockingCalls(LifeId life) const;
  void Expand(Index index);
  void Solve();

  Parts parts_;
  Proof proof_;
  std::vector<Vertex> vertices_;
  std::deque<Index> unexpanded_;
  std::map<uint64_t, Index> calls_;  // By turn.
  std::map<LifeId, Index> readers_;
  std::map<std::pair<LifeId, std::optional<MessageId>>, Index> works_;
  std::map<std::string, Index> mailboxes_;
  size_t requests_left_;
};

}  // namespace bulkhead::core
