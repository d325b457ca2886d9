#pragma once

// Keeps several calls of one operation in flight, so that both ends have work.

#include <deque>

#include "agentlink/channel/channel.h"

namespace bulkhead::artifact {

// Destruction abandons the calls.
template <class Op>
class Pipeline {
 public:
  explicit Pipeline(agentlink::Channel& channel) : channel_(channel) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    for (const agentlink::CallId call : calls_) channel_.Abandon(call);
  }

  bool empty() const { return calls_.empty(); }
  bool full() const { return calls_.size() >= kDepth; }

  Result<void> Start(const Op& op) {
    calls_.push_back(channel_.Start(op));
    return channel_.Flush();
  }

  // Waits for the answer to the oldest call.
  Result<typename Op::Answer> Finish() {
    BH_ASSIGN(const agentlink::Answered answered, channel_.Finish(calls_.front()));
    calls_.pop_front();
    return answered.As<typename Op::Answer>();
  }

 private:
  static constexpr size_t kDepth = 4;

  agentlink::Channel& channel_;
  std::deque<agentlink::CallId> calls_;
};

}  // namespace bulkhead::artifact
