#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agentlink/channel/channel.h"

namespace bulkhead::cli {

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

  // Sends a piece if it is time to, and says when to be called again.
  agentlink::Deadline Pump();
  // Takes any answer, and ignores those to other calls.
  void Hear(const agentlink::Answered& answered);
  // Sends the rest. False when a piece was refused, so that followers have only a part.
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
