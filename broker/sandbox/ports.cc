#include "broker/sandbox/ports.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::sandbox {

using supervisor::kFirstAccepted;
using supervisor::kMostAccepted;

Ports::Ports(Loop& loop, const LifeSpec& spec, std::function<void(uint16_t, Fd)> connected)
    : loop_(loop),
      instance_(spec.instance),
      ports_(spec.ports),
      connected_(std::move(connected)),
      announcer_(loop) {}

bool Ports::BeginDial(uint64_t channel, Dialed done) {
  if (!closed_ && dialed() < kMostDialed) {
    dialing_[channel] = std::move(done);
    return true;
  }
  Answer(std::move(done),
         closed_.value_or(Fail(Code::kFull, "{} connections into {} are open already; close some",
                               kMostDialed, instance_)));
  return false;
}

size_t Ports::dialed() const { return dialing_.size() + channels_.size() - accepted_; }

void Ports::Answer(Dialed done, Result<Fd> socket) {
  loop_.Post([done = std::move(done), socket = std::make_shared<Result<Fd>>(std::move(socket))] {
    done(std::move(*socket));
  });
}

Result<void> Ports::Take(LinkDriver& link, const supervisor::Dialed& dialed) {
  auto dial = dialing_.extract(dialed.channel);
  if (!dial) return Fail(Code::kInvalid, "a connection that was not asked for");
  Answer(std::move(dial.mapped()),
         dialed.error ? Fail(Code::kUnavailable, "{}: {}", instance_, Excerpt(*dialed.error, 200))
                      : Open(link, dialed.channel));
  return {};
}

Result<void> Ports::Take(LinkDriver& link, const supervisor::Accepted& accepted) {
  if (accepted.channel < kFirstAccepted || channels_.contains(accepted.channel)) {
    return Fail(Code::kInvalid, "a connection on a channel that is not free");
  }
  if (accepted_ == kMostAccepted) {
    return Fail(Code::kInvalid, "more than {} connections at once", kMostAccepted);
  }
  // A life that was adopted may listen on a port that it has since lost.
  if (!connected_ || std::ranges::find(ports_, accepted.port) == ports_.end() ||
      arrivals_.size() == kMostAccepted) {
    link.Send(supervisor::Close{accepted.channel});
  } else if (Result<Fd> socket = Open(link, accepted.channel)) {
    arrivals_.push_back({accepted.port, std::move(*socket)});
    if (!announcer_.armed()) announcer_.Set({}, [this] { Announce(); });
  }
  return {};
}

// One a turn, since the callback may destroy this.
void Ports::Announce() {
  Arrival arrival = std::move(arrivals_.front());
  arrivals_.pop_front();
  if (!arrivals_.empty()) announcer_.Set({}, [this] { Announce(); });
  const auto connected = connected_;
  connected(arrival.port, std::move(arrival.socket));
}

Result<Fd> Ports::Open(LinkDriver& link, uint64_t channel) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    const Error error = FailErrno("cannot make a socket");
    link.Send(supervisor::Close{channel});
    return error;
  }
  const size_t accepted = channel >= kFirstAccepted ? 1 : 0;
  accepted_ += accepted;
  channels_.try_emplace(channel, loop_, link, channel, Fd(ends[0]), [this, channel, accepted] {
    accepted_ -= accepted;
    channels_.erase(channel);
  });
  return Fd(ends[1]);
}

void Ports::Close(Error why) {
  for (auto& [channel, done] : std::exchange(dialing_, {})) Answer(std::move(done), why);
  closed_ = std::move(why);
  channels_.clear();
  accepted_ = 0;
  arrivals_.clear();
  announcer_.Cancel();
}

}  // namespace bulkhead::sandbox
