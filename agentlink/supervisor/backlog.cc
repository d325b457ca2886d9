#include "agentlink/supervisor/backlog.h"

#include "agentlink/supervisor/poller.h"

namespace bulkhead::supervisor {

void OutputBacklog::Add(StdStream stream, std::string data) {
  const size_t size = data.size();
  pieces_.push_back({end_, stream, Now(), {std::move(data)}});
  end_ += size;
  cost_ += sizeof(AgentOutput) + size;
}

bool OutputBacklog::AddFrom(StdStream stream, Fd& pipe) {
  std::string data = ReadSome(pipe, kPiece);
  if (data.empty()) return false;
  Add(stream, std::move(data));
  return true;
}

void OutputBacklog::Forget(uint64_t offset) {
  while (!pieces_.empty()) {
    const size_t size = pieces_.front().data.data.size();
    if (pieces_.front().offset + size > offset) break;
    cost_ -= sizeof(AgentOutput) + size;
    pieces_.pop_front();
    if (sent_ > 0) --sent_;
  }
}

std::optional<AgentOutput> OutputBacklog::Next() {
  if (!has_next()) return std::nullopt;
  return pieces_[sent_++];
}

}  // namespace bulkhead::supervisor
