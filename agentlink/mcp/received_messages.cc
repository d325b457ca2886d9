#include "agentlink/mcp/received_messages.h"

#include <sys/eventfd.h>

#include "protocol/wire/calls.h"

namespace bulkhead::mcp {
namespace {

// A `recv` that is answered at its timeout needs a moment more to arrive.
constexpr Duration kRecvGrace{3000};

bool IsReleased(Code code) {
  return code == Code::kNotHeld || code == Code::kCancelled || code == Code::kNotFound ||
         code == Code::kDenied;
}

}  // namespace

ReceivedMessages::ReceivedMessages(ChannelPool& channels, std::optional<std::string> session)
    : channels_(channels),
      session_(std::move(session)),
      overtaken_(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)),
      renewer_([this](const std::stop_token& stop) { RenewLeases(stop); }) {}

Result<void> ReceivedMessages::StartRecv(size_t most, agentlink::Deadline until) {
  if (!reader_) {
    BH_ASSIGN(reader_, channels_.Borrow(session_));
  }
  recv_ = reader_->Start(
      wire::Recv{.timeout_ms = agentlink::TimeLeft(until), .max = static_cast<uint32_t>(most)});
  return {};
}

Result<bool> ReceivedMessages::FinishRecv(agentlink::Deadline until, std::span<const int> wake) {
  BH_ASSIGN(const std::optional<agentlink::Answered> answered, reader_->Next(until, wake));
  if (!answered) return false;
  recv_.reset();
  BH_ASSIGN(wire::Recv::Answer received, answered->As<wire::Recv::Answer>());
  const std::scoped_lock lock(mutex_);
  for (wire::Message& message : received.messages) {
    if (const auto lease = message.lease_ms) {
      shortest_lease_ = std::min(*lease, shortest_lease_.value_or(*lease));
      lease_changed_.notify_all();
    }
    const wire::MessageId id = message.id;
    held_[id] = {std::move(message)};
  }
  return true;
}

Result<std::vector<wire::Message>> ReceivedMessages::Unseen(const BrokerConnection& broker,
                                                            size_t most, agentlink::Deadline until,
                                                            int abandoned) {
  eventfd_write(overtaken_.get(), 1);
  const std::scoped_lock lock(reading_);
  eventfd_t one = 0;
  eventfd_read(overtaken_.get(), &one);

  const std::array wake = {abandoned, overtaken_.get()};
  if (recv_) BH_TRY(FinishRecv(agentlink::DeadlineAfter(Duration(0)), {}));
  BH_TRY(DropReleased(broker));
  // An inherited `recv` may end sooner than this call, or later.
  if (recv_ && Oldest(1).empty()) BH_TRY(FinishRecv(until, wake));
  const size_t ready = Oldest(most).size();
  if (!recv_ && ready < most) {
    if (ready > 0) until = agentlink::DeadlineAfter(Duration(0));
    BH_TRY(StartRecv(most - ready, until));
    BH_TRY(FinishRecv(*until + kRecvGrace, wake));
  }
  return Oldest(most);
}

std::vector<wire::Message> ReceivedMessages::Oldest(size_t most) {
  const std::scoped_lock lock(mutex_);
  std::vector<wire::Message> messages;
  for (const auto& [id, held] : held_) {
    if (!held.seen && messages.size() < most) messages.push_back(held.message);
  }
  return messages;
}

Result<void> ReceivedMessages::MarkSeen(const BrokerConnection& broker,
                                        const std::vector<wire::MessageId>& ids) {
  for (const wire::MessageId id : ids) {
    if (const std::scoped_lock lock(mutex_); held_.contains(id) && held_[id].message.request) {
      held_[id].seen = true;
      continue;
    }
    // One that an earlier server showed has gone back, and will be shown again.
    const Result<wire::Empty> acked = broker.Call(wire::Ack{{id}});
    if (!acked && acked.error().code != Code::kNotHeld && acked.error().code != Code::kCancelled) {
      return acked.error();
    }
    Forget(id);
  }
  return {};
}

void ReceivedMessages::Await(wire::MessageId request) {
  const std::scoped_lock lock(mutex_);
  awaited_.insert(request);
}

void ReceivedMessages::Forget(wire::MessageId id) {
  const std::scoped_lock lock(mutex_);
  held_.erase(id);
  awaited_.erase(id);
}

Result<void> ReceivedMessages::DropReleased(const BrokerConnection& broker) {
  std::vector<wire::MessageId> ids;
  if (const std::scoped_lock lock(mutex_); !held_.empty()) {
    for (const auto& [id, held] : held_) ids.push_back(id);
  }
  for (const wire::MessageId id : ids) {
    const auto ended = broker.Call(wire::WatchHold{id, Duration(0)});
    if (ended || IsReleased(ended.error().code)) {
      Forget(id);
    } else if (ended.error().code != Code::kTimeout) {
      return ended.error();
    }
  }
  return {};
}

Result<ReceivedMessages::Outstanding> ReceivedMessages::ListOutstanding(
    const BrokerConnection& broker) {
  // While another call reads, it is the one to learn what has arrived.
  if (const std::unique_lock lock(reading_, std::try_to_lock); lock) {
    if (recv_) std::ignore = FinishRecv(agentlink::DeadlineAfter(Duration(0)), {});
    BH_TRY(DropReleased(broker));
  }
  const std::scoped_lock lock(mutex_);
  Outstanding outstanding{.awaited = {awaited_.begin(), awaited_.end()}};
  for (const auto& [id, held] : held_) {
    (held.seen ? outstanding.to_answer : outstanding.unseen).push_back(id);
  }
  return outstanding;
}

void ReceivedMessages::RenewLeases(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (lease_changed_.wait(lock, stop, [&] { return shortest_lease_.has_value(); })) {
    const Duration lease = *shortest_lease_;
    lease_changed_.wait_for(lock, stop, lease / 3, [&] { return shortest_lease_ != lease; });
    std::vector<wire::MessageId> leased;
    for (const auto& [id, held] : held_) {
      if (held.message.lease_ms) leased.push_back(id);
    }
    if (leased.empty() || stop.stop_requested()) {
      shortest_lease_.reset();
      continue;
    }
    lock.unlock();
    if (const Result<ChannelPool::Loan> channel = channels_.Borrow(session_)) {
      const BrokerConnection broker(**channel, agentlink::DeadlineAfter(kRecvGrace));
      for (const wire::MessageId id : leased) std::ignore = broker.Call(wire::Renew{id});
    }
    lock.lock();
  }
}

}  // namespace bulkhead::mcp
