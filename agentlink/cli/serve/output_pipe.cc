#include "agentlink/cli/serve/output_pipe.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cli {
namespace {

using Chunk = std::array<char, 64 * kKiB>;

// Closing the pipe would kill its writer, which may be a server that is meant to stay.
[[noreturn]] void Relay(int pipe, int log) {
  dup2(pipe, STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);  // The broker must see `serve` end when it does.
  fcntl(STDIN_FILENO, F_SETFL, 0);
  Chunk chunk;
  for (ssize_t count = 0; (count = read(STDIN_FILENO, chunk.data(), chunk.size())) > 0;) {
    std::ignore = WriteAll(log, std::string_view(chunk.data(), count));
  }
  _exit(0);
}

}  // namespace

Result<Fd> OutputPipe::Open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot make a pipe");
  pipe_.Reset(ends[0]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return Fd(ends[1]);
}

size_t OutputPipe::Read() {
  if (!pipe_) return 0;
  Chunk chunk;
  const ssize_t count = read(pipe_.get(), chunk.data(), chunk.size());
  if (count == 0) pipe_.Reset();
  if (count <= 0) return 0;
  sink_(std::string_view(chunk.data(), count));
  return count;
}

void OutputPipe::Finish(int log) {
  if (!pipe_) return;
  // No more than the pipe holds can be the command's own.
  const auto capacity = static_cast<size_t>(fcntl(pipe_.get(), F_GETPIPE_SZ));
  for (size_t total = 0, count = 1; count > 0 && total <= capacity; total += count) count = Read();
  if (pipe_ && fork() == 0) Relay(pipe_.get(), log);
  pipe_.Reset();
}

}  // namespace bulkhead::cli
