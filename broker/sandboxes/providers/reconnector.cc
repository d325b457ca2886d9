#include "broker/sandboxes/providers/reconnector.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::providers {
namespace {

using std::chrono::seconds;
using supervisor::StreamOpening;

constexpr Duration kFirstAnswerPatience = std::chrono::minutes(2);
constexpr Duration kShortestAttachBackoff{50};
constexpr Duration kLongestAttachBackoff = seconds(5);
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

Reconnector::Reconnector(Loop& loop, Lease& lease, sandbox::LinkDriver& link, bool is_new,
                         std::function<void(const Error&)> gave_up)
    : loop_(loop),
      lease_(lease),
      link_(link),
      gave_up_(std::move(gave_up)),
      grace_(lease.account().provider().grace),
      ours_{.conversation = std::stoull(RandomHex(8), nullptr, 16) | 1},
      is_new_(is_new),
      is_made_(!is_new),
      allowance_(kMostAllowance) {
  beating_.Spawn(Beat());
  attaching_.Spawn(Attach({}));
}

Task<> Reconnector::Attach(Duration delay) {
  co_await loop_.Sleep(delay);
  Result<Fd> socket = co_await lease_.Connect();
  is_made_ = true;
  if (!socket && socket.error().code == Code::kGone) co_return GiveUp(socket.error());
  if (!socket) co_return Reattach(socket.error().message);

  state_ = State::kOpening;
  stream_silence_ = {};
  const Result<StreamOpening> theirs = co_await ExchangeOpenings(*socket);
  if (!theirs) co_return Reattach(theirs.error().message);
  if (theirs->conversation != ours_.conversation) {
    co_return GiveUp({Code::kInvalid, "its supervisor was restarted, or has another broker"});
  }
  if (const Result<void> resumed = link_.Resume(std::move(*socket), *theirs); !resumed) {
    co_return GiveUp(Fail(Code::kInvalid, "its supervisor sent {}", resumed.error().message));
  }

  state_ = State::kAttached;
  is_new_ = false;
  trouble_.clear();
  silence_ = stream_silence_ = {};
  if (allowance_ < kQuickAttachCost) co_return;
  allowance_ -= kQuickAttachCost;
  backoff_ = {};
}

Task<Result<StreamOpening>> Reconnector::ExchangeOpenings(const Fd& socket) {
  ++ours_.attempt;
  ours_.received = link_.resumption().received();
  send(socket.get(), ours_.Encode().data(), StreamOpening::kSize, MSG_DONTWAIT | MSG_NOSIGNAL);
  Watch watch(loop_, socket.get());
  std::array<char, StreamOpening::kSize> bytes{};
  for (size_t size = 0; size < bytes.size();) {
    co_await watch.Readable();
    const ssize_t count = recv(socket.get(), &bytes.at(size), bytes.size() - size, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
      co_return Error{Code::kUnavailable, "the stream ended before its supervisor answered"};
    }
    size += std::max<ssize_t>(count, 0);
  }
  co_return StreamOpening::Decode(std::string_view(bytes.data(), bytes.size()));
}

void Reconnector::Reattach(std::string why) {
  if (state_ == State::kStopped) return;
  attaching_.Cancel();
  link_.Cut();
  state_ = State::kConnecting;
  trouble_ = std::move(why);
  // Boxes that were cut off together do not all come back at one moment.
  const Duration jitter = backoff_ * static_cast<int>(ours_.conversation % 64) / 256;
  attaching_.Spawn(Attach(kShortestAttachBackoff / 5 + backoff_ - jitter));
  backoff_ =
      std::min({std::max(2 * backoff_, kShortestAttachBackoff), kLongestAttachBackoff, grace_ / 6});
}

Task<> Reconnector::Beat() {
  const Duration beat = std::clamp<Duration>(grace_ / 12, Duration(10), seconds(5));
  while (true) {
    co_await loop_.Sleep(beat);
    allowance_ = std::min(allowance_ + beat, kMostAllowance);
    // A box that is paused, or being paused or resumed, is not cut off however silent it is.
    const bool is_paused = lease_.record().paused;
    if (link_.resumption().TakeHeard() || !is_made_ || is_paused) {
      silence_ = {};
      if (state_ == State::kAttached || is_paused) stream_silence_ = {};
    } else {
      silence_ += beat;
      stream_silence_ += beat;
    }
    const Duration patience = is_new_ ? std::max(grace_, kFirstAnswerPatience) : grace_;
    if (silence_ >= patience) {
      const std::string what =
          is_new_
              ? "its supervisor did not answer within " + FormatDuration(patience)
              : Format("it was cut off for {} (its sandbox's `grace`)", FormatDuration(patience));
      const std::string trouble = trouble_.empty() ? "" : ": " + Excerpt(trouble_, 300);
      co_return GiveUp({Code::kTimeout, what + trouble});
    }
    const Duration for_attaching =
        is_new_ ? kMostAttachTime : std::clamp(grace_ / 3, kLeastAttachTime, kMostAttachTime);
    const Duration for_speaking = std::clamp(grace_ / 3, kLeastSilence, kMostSilence);
    if ((state_ == State::kOpening && stream_silence_ >= for_attaching) ||
        (state_ == State::kAttached && stream_silence_ >= for_speaking)) {
      Reattach("the stream fell silent");
    } else if (state_ == State::kAttached && !is_paused) {
      link_.Ping();
    }
  }
}

void Reconnector::Stop() {
  state_ = State::kStopped;
  beating_.Cancel();
  attaching_.Cancel();
  link_.Cut();
}

void Reconnector::GiveUp(const Error& why) {
  Stop();
  gave_up_(why);
}

}  // namespace bulkhead::providers
