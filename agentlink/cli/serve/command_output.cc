#include "agentlink/cli/serve/command_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agentlink/artifact/transfer.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/path.h"
#include "base/units.h"
#include "protocol/wire/calls.h"

namespace bulkhead::cli {
namespace {

using Chunk = std::array<char, 64 * kKiB>;

// Copies a pipe to `log` in a child process. Closing the pipe instead would kill its writer, which
// may be a server that is meant to stay.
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

// The most attachments that the broker takes with one message.
constexpr size_t kMostFiles = 1000;

// The pause between pieces that are not full, so that a chatty command costs the broker little.
constexpr Duration kPace{5};

}  // namespace

Result<Fd> OutputPipe::Open() {
  BH_ASSIGN(Pipe made, MakePipe());
  pipe_ = std::move(made.read);
  fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  return std::move(made.write);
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

Result<void> Capture::Add(std::string_view bytes) {
  bytes_ += bytes;
  if (!spill_ && bytes_.size() <= max_body_) return {};
  if (!spill_) {
    BH_ASSIGN(spill_, Open(folder_ / "stdout", O_RDWR | O_CREAT | O_TRUNC));
  }
  const Result<void> written = WriteAll(spill_.get(), bytes_);
  bytes_.clear();
  if (written) return {};
  return Fail(Code::kFailed, "cannot keep the command's stdout: {}", written.error().message);
}

Result<JobOutput> Capture::Collect(agentlink::Channel& channel) const {
  const fs::path out = folder_ / "out";
  std::vector<std::string> names;
  // A command that removed the folder has made no files.
  if (const Fd folder(open(out.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); folder) {
    BH_ASSIGN(names, ListFolder(folder.get(), "$AGENTLINK_OUT"));
  } else if (errno != ENOENT) {
    return FailErrno("cannot open $AGENTLINK_OUT");
  }
  if (names.size() > kMostFiles) {
    return Fail(Code::kTooLarge,
                "$AGENTLINK_OUT has {} entries, and each would be an attachment; put them in a "
                "folder, or keep to {}",
                names.size(), kMostFiles);
  }
  JobOutput output{.body = wire::Body::Of(bytes_)};
  for (const std::string& name : names) {
    BH_ASSIGN(output.artifacts.emplace_back(), artifact::Put(channel, out / name));
  }
  if (spill_) {
    std::string name = "stdout";
    for (int n = 1; std::ranges::count(names, name) > 0; ++n) name = Format("stdout.{}", n);
    BH_ASSIGN(output.artifacts.emplace_back(), artifact::PutFile(channel, name, spill_.get()));
  }
  return output;
}

Streamer::~Streamer() {
  if (in_flight_) channel_.Abandon(*in_flight_);
}

void Streamer::Add(std::string_view bytes) {
  if (!refused_) unsent_ += bytes;
}

agentlink::Deadline Streamer::Pump() {
  if (in_flight_ || unsent_.empty()) return std::nullopt;
  if (!full() && agentlink::MillisecondsUntil(next_piece_) > 0) return next_piece_;
  SendPiece();
  return std::nullopt;
}

void Streamer::OnAnswer(const agentlink::Answered& answered) {
  if (answered.call != in_flight_) return;
  in_flight_.reset();
  if (!answered.failure) return;
  Note(Format("serve: {} is no longer streamed: {}", request_.ToString(),
              answered.failure->message));
  refused_ = true;
  unsent_.clear();
}

bool Streamer::Finish() {
  while (in_flight_ || !unsent_.empty()) {
    if (!in_flight_) SendPiece();
    const Result<agentlink::Answered> answered = channel_.Finish(*in_flight_);
    if (!answered) return false;
    OnAnswer(*answered);
  }
  return !refused_;
}

void Streamer::SendPiece() {
  in_flight_ = channel_.Start(wire::Stream{request_, {unsent_.substr(0, max_piece_)}});
  unsent_.erase(0, max_piece_);
  next_piece_ = agentlink::DeadlineAfter(kPace);
}

}  // namespace bulkhead::cli
