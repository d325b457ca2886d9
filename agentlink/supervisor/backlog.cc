#include "agentlink/supervisor/backlog.h"

#include "agentlink/supervisor/pipes.h"

namespace bulkhead::supervisor {

void Backlog::Add(Stream stream, std::string data) {
  const size_t size = data.size();
  pieces_.push_back({end_, stream, Now(), {std::move(data)}});
  end_ += size;
  cost_ += sizeof(Output) + size;
}

bool Backlog::AddFrom(Stream stream, Fd& pipe) {
  std::string data = ReadSome(pipe, kPiece);
  if (data.empty()) return false;
  Add(stream, std::move(data));
  return true;
}

void Backlog::Forget(uint64_t offset) {
  while (!pieces_.empty()) {
    const size_t size = pieces_.front().data.data.size();
    if (pieces_.front().offset + size > offset) break;
    cost_ -= sizeof(Output) + size;
    pieces_.pop_front();
    if (sent_ > 0) --sent_;
  }
}

std::optional<Output> Backlog::Next() {
  if (!has_next()) return std::nullopt;
  return pieces_[sent_++];
}

}  // namespace bulkhead::supervisor
