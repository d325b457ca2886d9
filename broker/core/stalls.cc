#include "broker/core/stalls.h"

#include <algorithm>

#include "base/format.h"
#include "broker/core/wait_graph.h"

namespace bulkhead::core {
namespace {

// These bound the work that an agent's waits can cause.
constexpr size_t kMostWaitsFollowed = 256;
constexpr size_t kLongestPath = 32;

bool WantsNotices(const Call& call) {
  return std::visit(
      [](const auto& op) {
        if constexpr (requires { op.notices; }) return op.notices.value_or(false);
        return false;
      },
      call.command);
}

}  // namespace

StallSearch::Path StallSearch::PathOfCall(const Call& call) {
  if (const auto* ask = std::get_if<wire::Ask>(&call.command)) {
    return call.outcome ? PathOfMessage(call.outcome->messages[0]) : PathOfMailbox(ask->to);
  }
  if (const auto* wait = std::get_if<wire::Wait>(&call.command)) {
    for (size_t i = call.progress.value_or(0); i < wait->messages.size() && !is_exhausted(); ++i) {
      if (Path path = PathOfMessage(wait->messages[i]); !path.empty()) return path;
    }
  } else if (const auto* follow = std::get_if<wire::Follow>(&call.command)) {
    return PathOfMessage(follow->message);
  } else if (const auto* send = std::get_if<wire::Send>(&call.command)) {
    return PathOfMailbox(send->to);
  } else if (const auto* lock = std::get_if<wire::Lock>(&call.command)) {
    if (const Locks::Held* held = parts_.locks.Find(*lock)) {
      return PathOfWork(held->life, held->cause);
    }
  }
  return {};
}

StallSearch::Path StallSearch::PathOfMessage(MessageId id) {
  if (is_exhausted()) return {};
  --lookups_left_;
  std::optional<MessageRecord> record = parts_.flow.table().Find(id);
  if (record && record->next) record = parts_.flow.table().Find(*record->next);
  if (!record || record->stage == MessageStage::kPending) return {};
  Path path = record->stage == MessageStage::kHeld ? PathOfWork(record->delivery->life, record->id)
                                                   : PathOfMailbox(record->mailbox);
  // Whom a reader waits for goes back only where its reply could.
  if (record->kind != MessageKind::kRequest && path.size() > 1) return {};
  return path;
}

// `message` is what the life holds, or took a lock for.
StallSearch::Path StallSearch::PathOfWork(LifeId life, std::optional<MessageId> message) {
  const auto instance = parts_.roster.living().find(life);
  if (instance == parts_.roster.living().end()) return {};
  if (instance->second->paused) return {instance->second};
  if (depth_ == kLongestPath) return {};
  // The empty entry ends a cycle.
  const auto [entry, is_new] = works_.try_emplace({life, message});
  if (!is_new) return entry->second;
  ++depth_;
  Path path = PathOfWaits(life, message);
  --depth_;
  if (!path.empty()) path.push_back(instance->second);
  return entry->second = std::move(path);
}

StallSearch::Path StallSearch::PathOfWaits(LifeId life, std::optional<MessageId> message) {
  for (const Call* call : parts_.context.waits.SomeOf(life, kMostWaitsFollowed)) {
    const std::optional<MessageId> cause = CauseOfWait(*call);
    if (message && cause && cause != message) continue;
    if (Path path = PathOfCall(*call); !path.empty()) return path;
  }
  if (!message) return {};
  // A deferred message waits for replies by mail, with no call in flight.
  const auto [first, last] = MailedRequestsByCause().equal_range(*message);
  for (auto request = first; request != last; ++request) {
    if (Path path = PathOfMessage(request->second); !path.empty()) return path;
  }
  return {};
}

const std::multimap<MessageId, MessageId>& StallSearch::MailedRequestsByCause() {
  if (mailed_requests_) return *mailed_requests_;
  mailed_requests_.emplace();
  for (const MessageId id : parts_.flow.table().InFlight()) {
    if (const auto cause = parts_.flow.table().Get(id).cause) mailed_requests_->emplace(*cause, id);
  }
  return *mailed_requests_;
}

StallSearch::Path StallSearch::PathOfReader(const Instance& reader) {
  if (reader.paused) return {&reader};
  const bool is_free = reader.phase != Phase::kLiving ||
                       parts_.context.waits.IsAwaited(SignalOf(SignalKind::kMail, reader.name));
  return is_free ? Path() : PathOfWork(reader.life, std::nullopt);
}

// A mailbox is stalled when every one of its readers is.
StallSearch::Path StallSearch::PathOfMailbox(const std::string& mailbox) {
  const PolicyNode* node = parts_.context.policy.Find(AgentOf(mailbox));
  if (node == nullptr) return {};
  if (node->name != mailbox) {
    const Instance* instance = parts_.roster.Find(mailbox);
    return instance == nullptr ? Path() : PathOfReader(*instance);
  }
  const auto [entry, is_new] = mailboxes_.try_emplace(mailbox);
  if (!is_new) return entry->second;
  Path shortest;
  for (const PolicyNode* reader : node->queue != nullptr ? node->targets : std::vector{node}) {
    if (reader->agent == nullptr) return {};
    for (const auto& [name, instance] : parts_.roster.crews().at(reader->name)) {
      if (instance.phase == Phase::kGone) continue;
      if (instance.creator && std::ranges::count(parts_.roster.MailboxesOf(name), mailbox) == 0) {
        continue;
      }
      Path path = PathOfReader(instance);
      if (path.empty()) return {};
      if (shortest.empty() || path.size() < shortest.size()) shortest = std::move(path);
    }
  }
  return entry->second = std::move(shortest);
}

std::optional<wire::Stall> StallSearch::Explain(const Path& path) const {
  if (path.empty()) return std::nullopt;
  std::string subject = path.back()->name;
  for (auto next = path.rbegin() + 1; next != path.rend(); ++next) {
    subject += Format(" waits for {}, which", (*next)->name);
  }
  const Instance& paused = *path.front();
  if (const Result<void> unspent = parts_.budgets.CheckUnspent(paused.name); !unspent) {
    return wire::Stall{"budget", Format("{} is paused: {}", subject, unspent.error().message)};
  }
  return wire::Stall{"pause",
                     Format("{} is paused {}; `bulkhead resume {} {}` lets it go on", subject,
                            paused.filled_disk ? "for filling the disk" : "by the operator",
                            parts_.session, paused.name)};
}

std::optional<wire::Stall> Stalls::Of(MessageId message) const {
  return context_.may_have_paused ? StallSearch(parts_).Of(message) : std::nullopt;
}

void Stalls::ExplainTimeout(const Call& call, wire::Failure& failure) const {
  const Code code = CodeFromName(failure.code);
  if (!context_.may_have_paused || (code != Code::kTimeout && code != Code::kFull)) return;
  failure.stall = StallSearch(parts_).Of(call);
  if (failure.stall) failure.message += "\n" + failure.stall->message;
}

bool Stalls::IsAnyPaused() const {
  return std::ranges::any_of(parts_.roster.crews(), [](const auto& crew) {
    return std::ranges::any_of(crew.second, [](const auto& entry) { return entry.second.paused; });
  });
}

std::vector<Outgoing> Stalls::Sweep() {
  if (!next_sweep_ || *next_sweep_ > context_.now) return {};
  next_sweep_.reset();
  context_.may_have_paused = IsAnyPaused();
  StallSearch search(parts_);
  std::vector<Outgoing> notices;
  const uint64_t after = std::exchange(swept_turn_, 0);
  bool is_first = true;  // A call that is too much for a whole search is passed over.
  for (const uint64_t turn : context_.waits.AllTurns()) {
    Call& call = context_.waits.Get(turn);
    if (turn <= after || !WantsNotices(call)) continue;
    // A caller that is paused itself would read its notice only when that is no longer true.
    const auto caller = parts_.roster.living().find(call.client.life);
    const bool can_hear = caller == parts_.roster.living().end() || !caller->second->paused;
    const auto stall = context_.may_have_paused && can_hear ? search.Of(call) : std::nullopt;
    if (!stall && search.is_exhausted()) {
      swept_turn_ = is_first ? turn : turn - 1;
      next_sweep_ = context_.now + kSweepDelay;
      return notices;
    }
    is_first = false;
    const std::string told = std::exchange(call.told, stall ? stall->message : "");
    if (!stall || told == call.told) continue;
    notices.push_back(
        {call.connection, wire::Encode(wire::Notice{.call = call.id, .stall = *stall})});
  }
  // The calls that earlier parts of a long sweep looked at may have stalled since.
  if (after != 0 && std::exchange(changed_in_sweep_, false)) NoteChange();
  return notices;
}

}  // namespace bulkhead::core
