#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "base/fd.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

// The agent's output that the broker has not yet kept.
class OutputBacklog {
 public:
  // Past this the agent's writes block until a broker catches up.
  static constexpr size_t kLimit = 8 * kMiB;

  void Add(StdStream stream, std::string data);
  // Adds a piece of what waits in a pipe. False if nothing does.
  bool AddFrom(StdStream stream, Fd& pipe);
  bool full() const { return cost_ >= kLimit; }

  void Forget(uint64_t offset);  // All before it.
  void Rewind() { sent_ = 0; }   // For a new connection.
  bool has_next() const { return sent_ < pieces_.size(); }
  // The first piece that this connection has not had.
  std::optional<AgentOutput> Next();

 private:
  std::deque<AgentOutput> pieces_;
  size_t sent_ = 0;  // Of pieces_.
  uint64_t end_ = 0;
  size_t cost_ = 0;
};

}  // namespace bulkhead::supervisor
