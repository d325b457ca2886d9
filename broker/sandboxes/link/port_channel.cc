#include "broker/sandboxes/link/port_channel.h"

#include <sys/epoll.h>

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

}  // namespace bulkhead::sandbox
