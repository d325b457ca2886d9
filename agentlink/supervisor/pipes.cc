#include "agentlink/supervisor/pipes.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "protocol/link/frames.h"

namespace bulkhead::supervisor {

std::string ReadSome(Fd& pipe, size_t limit) {
  if (!pipe || limit == 0) return {};
  std::array<char, kPiece> piece;
  const ssize_t count = read(pipe.get(), piece.data(), std::min(limit, piece.size()));
  if (count > 0) return {piece.data(), static_cast<size_t>(count)};
  if (count == 0 || errno != EAGAIN) pipe.Reset();
  return {};
}

size_t Waiting(const Fd& pipe) {
  int count = 0;
  return pipe && ioctl(pipe.get(), FIONREAD, &count) == 0 ? count : 0;
}

bool HungUp(const Fd& pipe) {
  pollfd polled{pipe.get(), 0, 0};
  return poll(&polled, 1, 0) > 0;
}

}  // namespace bulkhead::supervisor
