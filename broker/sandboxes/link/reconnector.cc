#include "broker/sandboxes/link/reconnector.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::sandbox {
namespace {

using std::chrono::seconds;
using supervisor::StreamOpening;

constexpr Duration kFirstAnswerPatience = std::chrono::minutes(2);
constexpr Duration kShortestBackoff{50};
constexpr Duration kLongestBackoff = seconds(5);
// A stream that worked is replaced at once, but not for ever by a box that cuts each of them.
constexpr Duration kQuickAttachCost = seconds(2);
constexpr Duration kMostAllowance = 64 * kQuickAttachCost;
// How long a stream may be silent is a third of the grace, within these. A new one has longer,
// since a provider takes a while to set it up.
constexpr Duration kLeastSilence = seconds(1);
constexpr Duration kMostSilence = seconds(15);
constexpr Duration kLeastAttachTime = seconds(5);
constexpr Duration kMostAttachTime = seconds(45);

}  // namespace

Reconnector::Reconnector(Loop& loop, Box& box, LinkDriver& link, bool is_new,
                         std::function<void(Error)> gave_up)
    : loop_(loop),
      box_(box),
      link_(link),
      gave_up_(std::move(gave_up)),
      grace_(box.remote().grace),
      beat_(std::clamp<Duration>(grace_ / 12, Duration(10), seconds(5))),
      ours_{.conversation = std::stoull(RandomHex(8), nullptr, 16) | 1},
      is_new_(is_new),
      is_made_(!is_new),
      allowance_(kMostAllowance) {
  heart_.Set(beat_, [this] { Beat(); });
  Attach();
}

void Reconnector::Attach() {
  state_ = State::kConnecting;
  box_.Connect([this, alive = std::weak_ptr(alive_)](Result<Fd> socket) {
    if (alive.expired()) return;
    is_made_ = true;
    if (socket) return Open(std::move(*socket));
    socket.error().code == Code::kGone ? GiveUp(socket.error()) : Reattach(socket.error().message);
  });
}

void Reconnector::Open(Fd socket) {
  state_ = State::kOpening;
  stream_silence_ = {};
  socket_ = std::move(socket);
  ++ours_.attempt;
  ours_.received = link_.resumption().received();
  send(socket_.get(), ours_.Encode().data(), StreamOpening::kSize, MSG_DONTWAIT | MSG_NOSIGNAL);
  watch_.emplace(loop_, socket_.get()).WhenReadable([this] { ReadOpening(); });
}

void Reconnector::ReadOpening() {
  std::array<char, StreamOpening::kSize> bytes;
  const ssize_t count =
      recv(socket_.get(), bytes.data(), bytes.size() - theirs_.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
    return Reattach("the stream ended before its supervisor answered");
  }
  theirs_.append(bytes.data(), std::max<ssize_t>(count, 0));
  theirs_.size() == StreamOpening::kSize ? Resume()
                                         : watch_->WhenReadable([this] { ReadOpening(); });
}

void Reconnector::Resume() {
  const Result<StreamOpening> theirs = StreamOpening::Decode(theirs_);
  if (!theirs) return Reattach(theirs.error().message);
  if (theirs->conversation != ours_.conversation) {
    return GiveUp({Code::kInvalid, "its supervisor was restarted, or has another broker"});
  }
  watch_.reset();
  if (const Result<void> resumed = link_.Resume(std::move(socket_), *theirs); !resumed) {
    return GiveUp(Fail(Code::kInvalid, "its supervisor sent {}", resumed.error().message));
  }
  state_ = State::kAttached;
  is_new_ = false;
  trouble_.clear();
  silence_ = stream_silence_ = {};
  if (allowance_ < kQuickAttachCost) return;
  allowance_ -= kQuickAttachCost;
  backoff_ = {};
}

void Reconnector::DropStream() {
  link_.Cut();
  watch_.reset();
  socket_.Reset();
  theirs_.clear();
}

void Reconnector::Reattach(std::string why) {
  if (state_ == State::kStopped) return;
  DropStream();
  state_ = State::kWaiting;
  trouble_ = std::move(why);
  // Boxes that were cut off together do not all come back at one moment.
  const Duration jitter = backoff_ * static_cast<int>(ours_.conversation % 64) / 256;
  pause_.Set(kShortestBackoff / 5 + backoff_ - jitter, [this] { Attach(); });
  backoff_ = std::min({std::max(2 * backoff_, kShortestBackoff), kLongestBackoff, grace_ / 6});
}

void Reconnector::Beat() {
  heart_.Set(beat_, [this] { Beat(); });
  allowance_ = std::min(allowance_ + beat_, kMostAllowance);
  if (link_.resumption().TakeHeard() || !is_made_ || box_.paused()) {
    silence_ = {};
    if (state_ == State::kAttached || box_.paused()) stream_silence_ = {};
  } else {
    silence_ += beat_;
    stream_silence_ += beat_;
  }
  const Duration patience = is_new_ ? std::max(grace_, kFirstAnswerPatience) : grace_;
  if (silence_ >= patience) {
    return GiveUp(Fail(Code::kTimeout, "{} {}{}",
                       is_new_ ? "its supervisor did not answer within" : "it was cut off for",
                       FormatDuration(patience) + (is_new_ ? "" : " (its sandbox's `grace`)"),
                       trouble_.empty() ? "" : ": " + Excerpt(trouble_, 300)));
  }
  const Duration for_attaching =
      is_new_ ? kMostAttachTime : std::clamp(grace_ / 3, kLeastAttachTime, kMostAttachTime);
  const Duration for_speaking = std::clamp(grace_ / 3, kLeastSilence, kMostSilence);
  if ((state_ == State::kOpening && stream_silence_ >= for_attaching) ||
      (state_ == State::kAttached && stream_silence_ >= for_speaking)) {
    return Reattach("the stream fell silent");
  }
  if (state_ == State::kAttached && !box_.paused()) link_.Ping();
}

void Reconnector::Stop() {
  state_ = State::kStopped;
  alive_.reset();
  heart_.Cancel();
  pause_.Cancel();
  DropStream();
}

void Reconnector::GiveUp(Error why) {
  Stop();
  std::exchange(gave_up_, nullptr)(std::move(why));
}

}  // namespace bulkhead::sandbox
