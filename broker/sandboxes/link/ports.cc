#include "broker/sandboxes/link/ports.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::sandbox {

PortChannel::PortChannel(Loop& loop, LinkDriver& link, uint64_t id, Fd socket,
                         std::function<void()> done)
    : loop_(loop),
      link_(link),
      bridge_(id, std::move(socket)),
      done_(std::move(done)),
      watch_(loop, bridge_.fd()) {
  Settle();
}

void PortChannel::Read() {
  reading_ = false;
  if (std::optional<supervisor::Data> data = bridge_.Read(link_.piece()))
    link_.Send(std::move(*data));
  Settle();
}

void PortChannel::Settle() {
  if (const auto credit = bridge_.Write()) link_.Send(*credit);
  if (const auto close = bridge_.Finish()) link_.Send(*close);
  if (bridge_.done()) return std::exchange(done_, nullptr)();
  if (bridge_.wants_to_read() && !std::exchange(reading_, true)) {
    watch_.WhenReadable([this] { turn_ = link_.WhenClear([this] { Read(); }); });
  }
  if (bridge_.wants_to_write() && !std::exchange(writing_, true)) {
    watch_.WhenWritable([this] {
      writing_ = false;
      Settle();
    });
  }
  if (bridge_.half_closed() && !hang_up_) AwaitHangUp();
}

// Or a server that ignores the end of its input would keep the channel for good. The socket itself
// is always readable by now, so it takes another descriptor to wait for no more than a hang-up.
void PortChannel::AwaitHangUp() {
  hang_up_.Reset(epoll_create1(EPOLL_CLOEXEC));
  epoll_event only_hang_up{};
  if (!hang_up_ || epoll_ctl(hang_up_.get(), EPOLL_CTL_ADD, bridge_.fd(), &only_hang_up) != 0) {
    return;
  }
  hang_up_watch_.emplace(loop_, hang_up_.get()).WhenReadable([this] {
    bridge_.HangUp();
    Settle();
  });
}

using supervisor::kFirstAccepted;
using supervisor::kFirstCalling;
using supervisor::kMostAccepted;

namespace {

Error NotFree() { return {Code::kInvalid, "a connection on a channel that is not free"}; }

}  // namespace

Ports::Ports(Loop& loop, const LifeSpec& spec, const BoxEvents& events)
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
  Result<SocketPair> sockets = MakeSocketPair(SOCK_NONBLOCK);
  if (!sockets) {
    link.Send(supervisor::Close{channel});
    return sockets.error();
  }
  ++OpenOfSort(channel);
  channels_.try_emplace(channel, loop_, link, channel, std::move(sockets->ours), [this, channel] {
    --OpenOfSort(channel);
    channels_.erase(channel);
  });
  return std::move(sockets->theirs);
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
