#include "agentlink/supervisor/broker_streams.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace bulkhead::supervisor {
namespace {

constexpr size_t kMostCandidates = 8;
constexpr size_t kRememberedConversations = 64;
constexpr int64_t kLeastBeats = 8;
constexpr Duration kLongestBeat = std::chrono::seconds(30);

}  // namespace

BrokerStreams::BrokerStreams(Fd listener, Duration lifetime)
    : listener_(std::move(listener)),
      beats_in_lifetime_(std::max<int64_t>(kLeastBeats, lifetime / kLongestBeat)),
      beat_(lifetime / beats_in_lifetime_),
      next_beat_(Clock::now() + beat_) {}

void BrokerStreams::Want(Poller& poller) const {
  poller.Want(listener_.get(), POLLIN);
  for (const Candidate& candidate : candidates_) poller.Want(candidate.socket.get(), POLLIN);
  poller.WakeAt(next_beat_);
}

std::vector<BrokerStreams::Arrival> BrokerStreams::Take(const Poller& poller) {
  if (poller.Ready(listener_.get())) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket) candidates_.push_back({std::move(socket)});
    if (candidates_.size() > kMostCandidates) candidates_.pop_front();
  }
  std::vector<Arrival> arrivals;
  for (Candidate& candidate : candidates_) {
    std::array<char, StreamOpening::kSize> bytes;
    const ssize_t count = recv(candidate.socket.get(), bytes.data(),
                               bytes.size() - candidate.opening.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count <= 0) {
      candidate.socket.Reset();
    } else if (candidate.opening.append(bytes.data(), count).size() == StreamOpening::kSize) {
      std::optional<Arrival> arrival = Admit(std::exchange(candidate, {}));
      if (arrival) arrivals.push_back(std::move(*arrival));
    }
  }
  std::erase_if(candidates_, [](const Candidate& candidate) { return !candidate.socket; });
  return arrivals;
}

std::optional<BrokerStreams::Arrival> BrokerStreams::Admit(Candidate candidate) {
  const Result<StreamOpening> opening = StreamOpening::Decode(candidate.opening);
  if (!opening || opening->conversation == 0) return std::nullopt;
  const bool is_new = opening->conversation != conversation_;
  if (!is_new && opening->attempt <= attempt_) return std::nullopt;
  if (is_new) {
    if (opening->received > 0 || std::ranges::count(conversations_, opening->conversation) > 0) {
      const std::string refusal = StreamOpening{}.Encode();
      send(candidate.socket.get(), refusal.data(), refusal.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      return std::nullopt;
    }
    conversations_.push_back(conversation_ = opening->conversation);
    if (conversations_.size() > kRememberedConversations) conversations_.pop_front();
  }
  attempt_ = opening->attempt;
  return Arrival{std::move(candidate.socket), *opening, is_new};
}

bool BrokerStreams::Beat() {
  if (Clock::now() < next_beat_) return false;
  next_beat_ = Clock::now() + beat_;
  ++silent_beats_;
  return true;
}

}  // namespace bulkhead::supervisor
