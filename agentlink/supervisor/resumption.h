#pragma once

// The layer under a remote life's frames. It makes one unbroken stream of bytes, a conversation,
// out of many streams that may each be cut at any byte. It does no I/O.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "agentlink/supervisor/poller.h"
#include "base/result.h"
#include "base/units.h"

namespace bulkhead::supervisor {

// What each end says first on a stream: the broker, and then the box.
struct StreamOpening {
  static constexpr size_t kSize = 32;

  // `bytes` must be kSize long.
  static Result<StreamOpening> Decode(std::string_view bytes);
  std::string Encode() const;

  uint64_t conversation = 0;  // Each broker picks its own. A box that does not know it answers 0.
  uint64_t attempt = 0;       // Counts its streams, since a stalled one may arrive after the next.
  uint64_t received = 0;      // How much of the conversation this end has had.
};

// One end of a conversation. After the openings, a stream is segments: a header with flags, the
// offset of its data, how much its sender has received and the data's length, and then the data.
class Resumption {
 public:
  static constexpr size_t kLeastWindow = 16 * kKiB;
  static constexpr size_t kMostWindow = 2 * kMiB;

  // The bytes are kept until the other end has acknowledged them.
  void Write(std::string_view bytes) { kept_ += bytes; }
  // Asks the other end for a sign of life.
  void Ping() { owes_ping_ = true; }

  // Begins a stream, given the other end's StreamOpening::received.
  Result<void> Resume(uint64_t received_there);
  // Appends what is due on the stream.
  void Emit(std::string& out, Clock::time_point now);
  bool has_output() const;
  // Takes bytes from the stream, and appends the conversation's to `out`. It fails if the other
  // end has broken the rules.
  Result<void> Absorb(std::string_view bytes, std::string& out, Clock::time_point now);

  uint64_t received() const { return received_; }
  size_t unacknowledged() const { return kept_.size() - forgotten_; }
  size_t unsent() const { return acknowledged_ + unacknowledged() - sent_; }
  // Whether the other end has shown, since the last call, that it is there and hears us.
  bool TakeHeard();

  // How much may be on its way before bulk data should wait. A provider's buffers are out of sight
  // and may be deep, so this follows the delay: it keeps the stream busy, and their queues short.
  size_t window() const { return window_; }

 private:
  struct Mark {
    uint64_t offset = 0;
    size_t on_its_way = 0;  // The unacknowledged bytes when this segment was sent, including it.
    Clock::time_point sent_at;
  };

  Result<void> TakeHeader(Clock::time_point now);
  void Acknowledge(uint64_t offset);
  void Pace(uint64_t offset, Clock::time_point now);

  std::string kept_;
  // How much of `kept_` is acknowledged. The next byte is at the offset `acknowledged_`.
  size_t forgotten_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  uint64_t told_ = 0;  // What the other end has been told of received_.
  bool owes_ping_ = false;
  bool owes_pong_ = false;
  bool heard_ = false;

  std::string header_;  // As much of the next segment's header as has come.
  size_t lacking_ = 0;  // How much of the last segment's data is yet to come.

  size_t window_ = 2 * kLeastWindow;
  std::deque<Mark> marks_;
  uint64_t paced_ = 0;
  std::optional<Clock::duration> quickest_;  // The shortest round trip of this stream.
};

}  // namespace bulkhead::supervisor
