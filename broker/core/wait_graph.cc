#include "broker/core/wait_graph.h"

#include <algorithm>

#include "protocol/wire/dispatch.h"

namespace bulkhead::core {
namespace {

// These bound the work that an agent's waits can cause.
constexpr size_t kMostCallsOfLife = 256;
constexpr size_t kMostRequestsLookedUp = 4096;

// A wait with a shorter timeout is a glance, and ends by itself soon enough.
constexpr Duration kShortestBlockingWait = std::chrono::seconds(5);

bool IsRecv(const Call* call) { return std::holds_alternative<wire::Recv>(call->command); }

}  // namespace

WaitGraph::WaitGraph(const Parts& parts, Proof proof)
    : parts_(parts), proof_(proof), vertices_(1), requests_left_(kMostRequestsLookedUp) {}

WaitGraph::Index WaitGraph::Add(Vertex vertex) {
  if (vertex.call == nullptr && vertex.awaited.empty()) return kFree;
  vertices_.push_back(std::move(vertex));
  return vertices_.size() - 1;
}

WaitGraph::Index WaitGraph::VertexOfCall(const Call& call) {
  const auto [entry, is_new] = calls_.try_emplace(call.turn);
  if (is_new) unexpanded_.push_back(entry->second = Add({.call = &call}));
  return entry->second;
}

std::vector<const Call*> WaitGraph::BlockingCalls(LifeId life) const {
  if (life == kOperatorLife || parts_.context.waits.LoadOf(life).calls > kMostCallsOfLife)
    return {};
  std::vector<const Call*> calls = parts_.context.waits.SomeOf(life, kMostCallsOfLife);
  if (calls.empty() || std::ranges::any_of(calls, IsRecv)) return {};
  if (proof_ == Proof::kSuspected) return calls;

  const auto instance = parts_.roster.living().find(life);
  const std::optional<std::string> reader = parts_.clients.SerialReaderOf(life);
  if (!reader || instance == parts_.roster.living().end() || instance->second->stopping) return {};
  const std::vector<MessageId> held = parts_.flow.table().HeldBy(life);
  std::erase_if(calls, [&](const Call* call) {
    const std::optional<MessageId> cause = CauseOfWait(*call);
    return !cause || !std::ranges::binary_search(held, *cause) ||
           wire::TimeoutOf(call->command).value_or(Duration::max()) < kShortestBlockingWait;
  });
  const auto is_readers = [&](MessageId id) {
    return parts_.flow.table().Get(id).delivery->client == reader;
  };
  if (calls.empty() || held.size() > kMostCallsOfLife || !std::ranges::all_of(held, is_readers)) {
    return {};
  }
  return calls;
}

WaitGraph::Index WaitGraph::VertexOfReader(LifeId life) {
  const auto [entry, is_new] = readers_.try_emplace(life);
  if (!is_new) return entry->second;
  Vertex reader;
  for (const Call* call : BlockingCalls(life)) reader.awaited.push_back(VertexOfCall(*call));
  return entry->second = Add(std::move(reader));
}

bool WaitGraph::AddReader(LifeId life) { return VertexOfReader(life) != kFree; }

// `message` is what the life holds, or took a lock for.
WaitGraph::Index WaitGraph::VertexOfWork(LifeId life, std::optional<MessageId> message) {
  if (life == kOperatorLife) return kFree;
  if (proof_ == Proof::kCertain) return VertexOfReader(life);
  const auto [entry, is_new] = works_.try_emplace({life, message});
  if (!is_new) return entry->second;
  Vertex work;
  for (const Call* call : parts_.context.waits.SomeOf(life, kMostCallsOfLife)) {
    const std::optional<MessageId> cause = CauseOfWait(*call);
    if (IsRecv(call) || (message && cause && cause != message)) continue;
    work.awaited.push_back(VertexOfCall(*call));
  }
  return entry->second = Add(std::move(work));
}

// Returns false if one of the agent's instances can go on, or another can start.
bool WaitGraph::AddCrew(const topologies::Agent& agent, std::vector<Index>& readers) {
  size_t living = 0;
  bool has_idle = false;
  for (const auto& [name, instance] : parts_.roster.crews().at(agent.name)) {
    has_idle |= instance.phase == Phase::kIdle;
    if (instance.phase == Phase::kBackingOff) return false;
    if (instance.phase != Phase::kLiving) continue;
    // Even a named instance that reads no shared mailbox may be stopped, and leave its place.
    if (readers.emplace_back(VertexOfReader(instance.life)) == kFree) return false;
    ++living;
  }
  return !has_idle || living >= agent.replicas.value_or(topologies::Replicas{}).max;
}

// Gives nothing if the mailbox is sure to be read.
std::optional<std::vector<WaitGraph::Index>> WaitGraph::ReadersOf(const std::string& mailbox) {
  const PolicyNode* node = parts_.context.policy.Find(AgentOf(mailbox));
  if (node == nullptr) return std::nullopt;
  if (node->name != mailbox) {
    const Instance* instance = parts_.roster.Find(mailbox);
    if (instance == nullptr || instance->phase != Phase::kLiving) return std::nullopt;
    return std::vector{VertexOfReader(instance->life)};
  }
  std::vector<Index> readers;
  for (const PolicyNode* reader : node->queue != nullptr ? node->targets : std::vector{node}) {
    if (reader->agent == nullptr || !AddCrew(*reader->agent, readers)) return std::nullopt;
  }
  return readers;
}

WaitGraph::Index WaitGraph::VertexOfMailbox(const std::string& mailbox) {
  const auto [entry, is_new] = mailboxes_.try_emplace(mailbox, kFree);
  if (!is_new) return entry->second;
  std::optional<std::vector<Index>> readers = ReadersOf(mailbox);
  if (readers) entry->second = Add({.awaited = std::move(*readers), .needs_all = false});
  return entry->second;
}

WaitGraph::Index WaitGraph::VertexOfRequest(MessageId id) {
  if (requests_left_ == 0) return kFree;
  --requests_left_;
  std::optional<MessageRecord> record = parts_.flow.table().Find(id);
  if (record && record->next) record = parts_.flow.table().Find(*record->next);
  if (!record || record->stage == MessageStage::kPending) return kFree;
  if (record->stage == MessageStage::kHeld) return VertexOfWork(record->delivery->life, record->id);
  return VertexOfMailbox(record->mailbox);
}

WaitGraph::Index WaitGraph::VertexOfLock(const Call& call, const wire::Lock& lock) {
  const Locks::Held* held = parts_.locks.Find(lock);
  // One piece of work may well run commands side by side that take turns at a lock.
  if (held == nullptr || held->life == call.client.life) return kFree;
  if (proof_ == Proof::kCertain) {
    const std::vector<MessageId> in_hand = parts_.flow.table().HeldBy(held->life);
    if (!held->cause || !std::ranges::binary_search(in_hand, *held->cause)) return kFree;
  }
  return VertexOfWork(held->life, held->cause);
}

void WaitGraph::Expand(Index index) {
  const Call& call = *vertices_[index].call;
  const bool counts_room = proof_ == Proof::kSuspected;
  std::vector<Index> awaited;
  if (const auto* ask = std::get_if<wire::Ask>(&call.command)) {
    if (call.outcome) awaited = {VertexOfRequest(call.outcome->messages[0])};
    if (!call.outcome && counts_room) awaited = {VertexOfMailbox(ask->to)};
  } else if (const auto* wait = std::get_if<wire::Wait>(&call.command)) {
    vertices_[index].needs_all = !wait->any.value_or(false);
    for (const MessageId id : wait->messages) {
      const bool is_last = requests_left_ == 0;
      awaited.push_back(VertexOfRequest(id));
      if (is_last) break;
    }
  } else if (const auto* follow = std::get_if<wire::Follow>(&call.command)) {
    awaited = {VertexOfRequest(follow->message)};
  } else if (const auto* lock = std::get_if<wire::Lock>(&call.command)) {
    awaited = {VertexOfLock(call, *lock)};
  } else if (const auto* send = std::get_if<wire::Send>(&call.command); send && counts_room) {
    awaited = {VertexOfMailbox(send->to)};
  }
  vertices_[index].awaited = std::move(awaited);
}

void WaitGraph::Solve() {
  for (; !unexpanded_.empty(); unexpanded_.pop_front()) Expand(unexpanded_.front());
  std::vector<std::vector<Index>> waiters(vertices_.size());
  std::vector<size_t> lacking(vertices_.size());
  std::vector<Index> freed;
  for (Index index = 0; index < vertices_.size(); ++index) {
    Vertex& vertex = vertices_[index];
    for (const Index awaited : vertex.awaited) waiters[awaited].push_back(index);
    lacking[index] = vertex.needs_all ? vertex.awaited.size() : 1;
    vertex.stuck = !vertex.awaited.empty();
    if (!vertex.stuck) freed.push_back(index);
  }
  while (!freed.empty()) {
    const Index index = freed.back();
    freed.pop_back();
    for (const Index waiter : waiters[index]) {
      if (!vertices_[waiter].stuck || --lacking[waiter] > 0) continue;
      vertices_[waiter].stuck = false;
      freed.push_back(waiter);
    }
  }
}

// Whatever is stuck waits for something that is, so a walk ends on itself or on an earlier walk.
std::vector<WaitGraph::Cycle> WaitGraph::Cycles() {
  Solve();
  const auto next_of = [&](Index index) {
    return *std::ranges::find_if(vertices_[index].awaited,
                                 [&](Index awaited) { return vertices_[awaited].stuck; });
  };
  std::vector<Cycle> cycles;
  std::vector<Index> walk_of(vertices_.size(), kFree);
  for (Index start = 0; start < vertices_.size(); ++start) {
    if (!vertices_[start].stuck) continue;
    Index index = start;
    for (; walk_of[index] == kFree; index = next_of(index)) walk_of[index] = start;
    if (walk_of[index] != start) continue;
    Cycle& cycle = cycles.emplace_back();
    for (const Index first = index; cycle.empty() || index != first; index = next_of(index)) {
      if (vertices_[index].call != nullptr) cycle.push_back(vertices_[index].call);
    }
  }
  return cycles;
}

WaitGraph::Cycle WaitGraph::CycleThrough(const Call& call) {
  const Index start = VertexOfCall(call);
  Solve();
  if (!vertices_[start].stuck) return {};
  std::vector<Index> reached_from(vertices_.size(), kFree);
  for (std::deque<Index> queue = {start}; !queue.empty(); queue.pop_front()) {
    for (const Index next : vertices_[queue.front()].awaited) {
      if (!vertices_[next].stuck || reached_from[next] != kFree) continue;
      reached_from[next] = queue.front();
      queue.push_back(next);
    }
  }
  if (reached_from[start] == kFree) return {};
  Cycle cycle = {&call};
  for (Index index = reached_from[start]; index != start; index = reached_from[index]) {
    if (vertices_[index].call != nullptr) cycle.push_back(vertices_[index].call);
  }
  std::ranges::reverse(cycle);
  return cycle;
}

}  // namespace bulkhead::core
