#include "agentlink/supervisor/resumption.h"

#include <algorithm>
#include <utility>

#include "agentlink/supervisor/numbers.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::supervisor {
namespace {

constexpr std::string_view kOpeningMagic = "BHLINK1\n";
constexpr size_t kSegmentHeader = 1 + 8 + 8 + 4;
constexpr size_t kLargestSegment = 256 * kKiB;
constexpr uint64_t kPingFlag = 1;
constexpr uint64_t kPongFlag = 2;
constexpr size_t kMostMarks = 256;
// How long bulk data may keep a message waiting in the stream's queues.
constexpr std::chrono::milliseconds kQueueingTarget{40};

}  // namespace

Result<StreamOpening> StreamOpening::Decode(std::string_view bytes) {
  if (!bytes.starts_with(kOpeningMagic)) {
    return Fail(Code::kInvalid, "the stream began with `{}`, which is not from `agentlink attach`",
                Excerpt(bytes));
  }
  bytes.remove_prefix(kOpeningMagic.size());
  return StreamOpening{TakeNumber(bytes, 8), TakeNumber(bytes, 8), TakeNumber(bytes, 8)};
}

std::string StreamOpening::Encode() const {
  std::string bytes(kOpeningMagic);
  for (const uint64_t number : {conversation, attempt, received}) AppendNumber(bytes, number, 8);
  return bytes;
}

Result<void> Resumption::Resume(uint64_t received_there) {
  if (received_there < acknowledged_ || received_there > sent_) {
    return Fail(Code::kInvalid, "a place to resume from where the stream never was");
  }
  Acknowledge(received_there);
  sent_ = paced_ = received_there;
  told_ = received_;
  heard_ = true;
  header_.clear();
  lacking_ = 0;
  marks_.clear();
  quickest_.reset();
  window_ = 2 * kLeastWindow;
  return {};
}

bool Resumption::has_output() const {
  return unsent() > 0 || told_ != received_ || owes_ping_ || owes_pong_;
}

void Resumption::Emit(std::string& out, Clock::time_point now) {
  if (!has_output()) return;
  const size_t size = std::min(unsent(), kLargestSegment);
  AppendNumber(out, (owes_ping_ ? kPingFlag : 0) | (owes_pong_ ? kPongFlag : 0), 1);
  AppendNumber(out, sent_, 8);
  AppendNumber(out, received_, 8);
  AppendNumber(out, size, 4);
  out.append(kept_, kept_.size() - unsent(), size);
  sent_ += size;
  told_ = received_;
  owes_ping_ = owes_pong_ = false;
  if (size > 0 && marks_.size() < kMostMarks) marks_.push_back({sent_, sent_ - acknowledged_, now});
}

Result<void> Resumption::Absorb(std::string_view bytes, std::string& out, Clock::time_point now) {
  while (!bytes.empty()) {
    const bool is_data = lacking_ > 0;
    const std::string_view part =
        bytes.substr(0, is_data ? lacking_ : kSegmentHeader - header_.size());
    bytes.remove_prefix(part.size());
    if (is_data) {
      // Part of a segment counts, so that even streams which are cut soon make progress.
      out += part;
      received_ += part.size();
      lacking_ -= part.size();
      heard_ = true;
    } else if (header_.append(part).size() == kSegmentHeader) {
      BH_TRY(TakeHeader(now));
    }
  }
  return {};
}

Result<void> Resumption::TakeHeader(Clock::time_point now) {
  std::string_view header = header_;
  const uint64_t flags = TakeNumber(header, 1);
  const uint64_t offset = TakeNumber(header, 8);
  const uint64_t received_there = TakeNumber(header, 8);
  const uint64_t size = TakeNumber(header, 4);
  header_.clear();
  if (flags > (kPingFlag | kPongFlag) || offset != received_ || size > kLargestSegment) {
    return Fail(Code::kInvalid, "a stream with bytes missing or added");
  }
  if (received_there < acknowledged_ || received_there > sent_) {
    return Fail(Code::kInvalid, "an acknowledgement of what it was never sent");
  }
  lacking_ = size;
  owes_pong_ |= (flags & kPingFlag) != 0;
  // A ping shows only that one direction works.
  heard_ |= (flags & kPongFlag) != 0 || received_there > acknowledged_;
  Pace(received_there, now);
  Acknowledge(received_there);
  return {};
}

void Resumption::Acknowledge(uint64_t offset) {
  forgotten_ += offset - std::exchange(acknowledged_, offset);
  if (forgotten_ < unacknowledged()) return;
  kept_.erase(0, std::exchange(forgotten_, 0));
  if (kept_.empty() && kept_.capacity() > kLeastWindow) kept_.shrink_to_fit();
}

// In a round trip the window doubles while no queue builds up. When one does, the window falls at
// once to what the stream would have carried in time.
void Resumption::Pace(uint64_t offset, Clock::time_point now) {
  std::optional<Mark> mark;
  for (; !marks_.empty() && marks_.front().offset <= offset; marks_.pop_front()) {
    mark = marks_.front();
  }
  if (!mark) return;
  const Clock::duration trip = now - mark->sent_at;
  quickest_ = std::min(trip, quickest_.value_or(trip));
  const std::chrono::duration<double> allowed = *quickest_ + *quickest_ / 4 + kQueueingTarget;
  const size_t arrived = offset - std::exchange(paced_, offset);
  if (trip > allowed) {
    const double in_time = static_cast<double>(mark->on_its_way) * (allowed / trip);
    window_ = std::clamp(static_cast<size_t>(in_time), kLeastWindow, window_);
  } else if (unacknowledged() >= window_ / 2) {  // Or it would grow without having been tried.
    window_ = std::min(window_ + arrived, kMostWindow);
  }
}

bool Resumption::TakeHeard() { return std::exchange(heard_, false); }

}  // namespace bulkhead::supervisor
