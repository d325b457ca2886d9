#pragma once

// The output of a served command: reading it from pipes, keeping it for the reply, and streaming it
// to whoever follows the request.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/fd.h"

namespace bulkhead::cli {

// The reading end of a command's stdout or stderr. It never waits.
class OutputPipe {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  explicit OutputPipe(Sink sink) : sink_(std::move(sink)) {}

  // Makes the pipe, and returns the end that the command writes to.
  Result<Fd> Open();
  int fd() const { return pipe_.get(); }  // Negative after the end, which poll(2) ignores.

  // Passes some of the waiting bytes to the sink, and returns how many.
  size_t Read();
  // Call once the command has ended. Passes on the rest of what it wrote. If it left a process
  // behind, what that process writes later goes to `log`.
  void Finish(int log);

 private:
  Sink sink_;
  Fd pipe_;
};

// What a command made, as a message carries it.
struct JobOutput {
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
};

// A command's stdout: in memory while it fits a body, and after that in a file.
class Capture {
 public:
  // `folder` is the message's.
  Capture(fs::path folder, size_t max_body) : folder_(std::move(folder)), max_body_(max_body) {}

  Result<void> Add(std::string_view bytes);

  // Stores the files of the `out` folder, and long stdout as one more, named "stdout".
  Result<JobOutput> Collect(agentlink::Channel& channel) const;

 private:
  fs::path folder_;
  size_t max_body_;
  std::string bytes_;
  Fd spill_;
};

// Passes a request's output to whoever follows it, one piece at a time. What comes meanwhile joins
// the next piece.
class Streamer {
 public:
  Streamer(agentlink::Channel& channel, wire::MessageId request, size_t max_piece)
      : channel_(channel), request_(request), max_piece_(max_piece) {}
  Streamer(const Streamer&) = delete;
  Streamer& operator=(const Streamer&) = delete;
  ~Streamer();

  void Add(std::string_view bytes);
  // Whether the command should be made to wait.
  bool full() const { return unsent_.size() >= max_piece_; }

  // Sends a piece if one is due, and returns when to be called again.
  agentlink::Deadline Pump();
  // Accepts any answer from the channel, and ignores those to other calls.
  void OnAnswer(const agentlink::Answered& answered);
  // Sends the rest. Returns false if a piece was refused, so that followers have only a part.
  bool Finish();

 private:
  void SendPiece();

  agentlink::Channel& channel_;
  wire::MessageId request_;
  size_t max_piece_;
  std::string unsent_;
  std::optional<agentlink::CallId> in_flight_;
  agentlink::Deadline next_piece_;
  bool refused_ = false;
};

}  // namespace bulkhead::cli
