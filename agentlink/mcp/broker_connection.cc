#include "agentlink/mcp/broker_connection.h"

#include <poll.h>

namespace bulkhead::mcp {

bool BrokerConnection::IsAbandoned() const {
  pollfd polled{abandoned_, POLLIN, 0};
  return poll(&polled, 1, 0) > 0;
}

Result<agentlink::Answered> BrokerConnection::Finish(agentlink::CallId call) const {
  const std::span wake(&abandoned_, 1);
  auto answered = channel_.Next(deadline_, wake);
  while (answered && *answered && (*answered)->call != call) {
    answered = channel_.Next(deadline_, wake);
  }
  if (answered && *answered) return std::move(**answered);
  channel_.Abandon(call);
  if (!answered) return answered.error();
  // The code is never kCancelled, which would mean that the message was cancelled.
  if (IsAbandoned()) return Error{Code::kUnavailable, "the call was abandoned"};
  return Error{Code::kUnavailable,
               "the broker did not answer in time, and may or may not have done this; try again"};
}

Result<ChannelPool::Loan> ChannelPool::Borrow(const std::optional<std::string>& session) {
  std::unique_ptr<agentlink::Channel> channel;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    channel = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!channel) {
    BH_ASSIGN(channel, connect_());
  }
  channel->SetSession(session);
  return Loan(channel.release(), [this](agentlink::Channel* returned) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace_back(returned);
  });
}

}  // namespace bulkhead::mcp
