#include "agentlink/supervisor/bridge.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "agentlink/supervisor/loopback.h"
#include "base/format.h"

namespace bulkhead::supervisor {

Bridge::~Bridge() {
  if (!write_ended_) ResetOnClose(socket_);
}

Result<void> Bridge::Take(const Data& data) {
  if (input_ended_) return Fail(Code::kInvalid, "data after the end of a connection");
  if (input_.size() + data.data.data.size() > kWindow) {
    return Fail(Code::kInvalid, "more data than it had credit for");
  }
  input_ += data.data.data;
  input_ended_ = data.end;
  return {};
}

Result<void> Bridge::Take(const Credit& credit) {
  if (credit_ + credit.bytes > kWindow) return Fail(Code::kInvalid, "credit for data it never had");
  credit_ += credit.bytes;
  return {};
}

Result<void> Bridge::Take(const Close& /*close*/) {
  if (closed_there_) return Fail(Code::kInvalid, "a second close of one connection");
  closed_there_ = input_ended_ = true;
  return {};
}

std::optional<Data> Bridge::Read(size_t piece_size) {
  if (!wants_to_read()) return std::nullopt;
  std::array<char, kPiece> piece;
  const size_t most = closed_there_ ? kPiece : std::min(credit_, piece_size);
  const ssize_t count = recv(fd(), piece.data(), most, MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  read_ended_ = count <= 0;
  if (count < 0) HangUp();
  // Reading goes on, since the socket's peer may not read what is left until it has written.
  if (closed_there_) return std::nullopt;
  if (read_ended_) return Data{.channel = channel_, .end = true};
  credit_ -= count;
  return Data{.channel = channel_, .data = {std::string(piece.data(), count)}};
}

std::optional<Credit> Bridge::Write() {
  size_t taken = input_.size();  // What nobody will read is dropped.
  if (!write_ended_ && !input_.empty()) {
    const ssize_t count = send(fd(), input_.data(), input_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    write_ended_ = count < 0;
    if (count >= 0) taken = count;
  }
  input_.erase(0, taken);
  if (input_.empty() && input_ended_ && !std::exchange(write_ended_, true)) shutdown(fd(), SHUT_WR);
  if (taken == 0 || closed_here_ || closed_there_) return std::nullopt;
  return Credit{channel_, static_cast<uint32_t>(taken)};
}

void Bridge::HangUp() {
  write_ended_ = true;
  input_.clear();
}

std::optional<Close> Bridge::Finish() {
  if (closed_here_ || !write_ended_ || !(read_ended_ || closed_there_)) return std::nullopt;
  closed_here_ = read_ended_ = true;
  return Close{channel_};
}

}  // namespace bulkhead::supervisor
