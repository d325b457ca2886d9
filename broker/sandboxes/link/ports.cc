#include "broker/sandboxes/link/ports.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::sandbox {

using supervisor::kFirstAccepted;
using supervisor::kFirstCalling;
using supervisor::kMostAccepted;

namespace {

Error NotFree() { return {Code::kInvalid, "a connection on a channel that is not free"}; }

}  // namespace

Ports::Ports(Loop& loop, const LifeSpec& spec, const LifeEvents& events)
    : loop_(loop),
      instance_(spec.instance),
      ports_(spec.ports),
      connected_(events.connected),
      calling_(events.calling),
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

size_t Ports::dialed() const { return dialing_.size() + dialed_; }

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
  if (accepted.channel < kFirstAccepted || accepted.channel >= kFirstCalling) return NotFree();
  // A life that was adopted may listen on a port that it has since lost.
  if (!connected_ || std::ranges::find(ports_, accepted.port) == ports_.end()) {
    return Admit(link, accepted.channel, nullptr);
  }
  return Admit(link, accepted.channel, std::bind_front(connected_, accepted.port));
}

Result<void> Ports::Take(LinkDriver& link, const supervisor::Calling& calling) {
  if (calling.channel < kFirstCalling) return NotFree();
  if (!calling_) return Admit(link, calling.channel, nullptr);
  return Admit(link, calling.channel, std::bind_front(calling_, calling.caller));
}

size_t& Ports::OpenOfSort(uint64_t channel) {
  if (channel < kFirstAccepted) return dialed_;
  return channel < kFirstCalling ? accepted_ : called_;
}

Result<void> Ports::Admit(LinkDriver& link, uint64_t channel, std::function<void(Fd)> announce) {
  if (channels_.contains(channel)) return NotFree();
  if (OpenOfSort(channel) == kMostAccepted) {
    return Fail(Code::kInvalid, "more than {} connections at once", kMostAccepted);
  }
  if (!announce || arrivals_.size() == 2 * kMostAccepted) {
    link.Send(supervisor::Close{channel});
  } else if (Result<Fd> socket = Open(link, channel)) {
    arrivals_.push_back({std::move(announce), std::move(*socket)});
    if (!announcer_.armed()) announcer_.Set({}, [this] { Announce(); });
  }
  return {};
}

// One a turn, since the callback may destroy this.
void Ports::Announce() {
  Arrival arrival = std::move(arrivals_.front());
  arrivals_.pop_front();
  if (!arrivals_.empty()) announcer_.Set({}, [this] { Announce(); });
  arrival.announce(std::move(arrival.socket));
}

Result<Fd> Ports::Open(LinkDriver& link, uint64_t channel) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    const Error error = FailErrno("cannot make a socket");
    link.Send(supervisor::Close{channel});
    return error;
  }
  ++OpenOfSort(channel);
  channels_.try_emplace(channel, loop_, link, channel, Fd(ends[0]), [this, channel] {
    --OpenOfSort(channel);
    channels_.erase(channel);
  });
  return Fd(ends[1]);
}

void Ports::Close(Error why) {
  for (auto& [channel, done] : std::exchange(dialing_, {})) Answer(std::move(done), why);
  closed_ = std::move(why);
  channels_.clear();
  dialed_ = accepted_ = called_ = 0;
  arrivals_.clear();
  announcer_.Cancel();
}

}  // namespace bulkhead::sandbox
