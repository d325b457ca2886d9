#pragma once

// Connections to the broker, for tools that run side by side.

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "agentlink/channel/channel.h"

namespace bulkhead::mcp {

using Connect = std::function<Result<std::unique_ptr<agentlink::Channel>>()>;

// A channel whose calls give up at a deadline, or when their tool call is abandoned.
class BrokerConnection {
 public:
  BrokerConnection(agentlink::Channel& channel, agentlink::Deadline deadline, int abandoned = -1)
      : channel_(channel), deadline_(deadline), abandoned_(abandoned) {}

  agentlink::Channel& channel() const { return channel_; }
  bool IsAbandoned() const;

  template <class Op, class Answer = typename Op::Answer>
  Result<Answer> Call(const Op& op) const {
    BH_ASSIGN(const agentlink::Answered answered, Finish(channel_.Start(op)));
    return answered.template As<Answer>();
  }

  Result<agentlink::Answered> Finish(agentlink::CallId call) const;

 private:
  agentlink::Channel& channel_;
  agentlink::Deadline deadline_;
  int abandoned_;
};

// Lends each channel to one thread at a time.
class ChannelPool {
 public:
  using Loan = std::unique_ptr<agentlink::Channel, std::function<void(agentlink::Channel*)>>;

  explicit ChannelPool(Connect connect) : connect_(std::move(connect)) {}

  Result<Loan> Borrow(const std::optional<std::string>& session);

 private:
  Connect connect_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<agentlink::Channel>> idle_;
};

}  // namespace bulkhead::mcp
