#pragma once

// The agent's output that the broker has not yet stored. The supervisor keeps it across a restart
// of the broker.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "base/fd.h"
#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

class OutputBacklog {
 public:
  // Past this the agent's writes block until a broker catches up.
  static constexpr size_t kLimit = 8 * kMiB;

  void Add(StdStream stream, std::string data);
  // Adds some of the bytes that wait in a pipe. Returns false if there are none.
  bool AddFrom(StdStream stream, Fd& pipe);
  bool full() const { return cost_ >= kLimit; }

  void Forget(uint64_t offset);  // Drops all output before `offset`.
  void Rewind() { sent_ = 0; }   // Starts again from the oldest piece.
  bool has_next() const { return sent_ < pieces_.size(); }
  // The first piece that this connection has not had.
  std::optional<AgentOutput> Next();

 private:
  std::deque<AgentOutput> pieces_;
  size_t sent_ = 0;  // How many of `pieces_` this connection has had.
  uint64_t end_ = 0;
  size_t cost_ = 0;
};

}  // namespace bulkhead::supervisor
