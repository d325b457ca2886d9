#include "agentlink/cli/serve/streamer.h"

#include "base/cli/output.h"
#include "base/format.h"
#include "protocol/wire/calls.h"

namespace bulkhead::cli {
namespace {

// Between pieces that are not full, so that a chatty command costs the broker little.
constexpr Duration kPace{5};

}  // namespace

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

void Streamer::Hear(const agentlink::Answered& answered) {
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
    Hear(*answered);
  }
  return !refused_;
}

void Streamer::SendPiece() {
  in_flight_ = channel_.Start(wire::Stream{request_, {unsent_.substr(0, max_piece_)}});
  unsent_.erase(0, max_piece_);
  next_piece_ = agentlink::DeadlineAfter(kPace);
}

}  // namespace bulkhead::cli
