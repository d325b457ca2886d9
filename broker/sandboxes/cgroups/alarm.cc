#include "broker/sandboxes/cgroups/alarm.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/format.h"

namespace bulkhead::cgroups {
namespace {

// v1 signals before it kills, so a ring is repeated, ever later, until the kill must have counted.
constexpr Duration kFirstEcho(4);
constexpr Duration kLastEcho(500);

// A cgroup's file is always readable, and tells of a change by EPOLLPRI, which a Watch cannot wait
// for. So an epoll of our own stands between.
Result<void> Connect(Alarm::Wires& wires, Fd source, uint32_t events) {
  epoll_event event{.events = events | EPOLLET};
  if (epoll_ctl(wires.epoll.get(), EPOLL_CTL_ADD, source.get(), &event) != 0) {
    return FailErrno("cannot watch a cgroup");
  }
  wires.sources.push_back(std::move(source));
  return {};
}

Result<void> ConnectFile(Alarm::Wires& wires, const std::filesystem::path& path) {
  BH_ASSIGN(Fd file, Open(path, O_RDONLY));
  return Connect(wires, std::move(file), EPOLLPRI);
}

Result<void> ConnectMemory(Alarm::Wires& wires, const Cgroup& cgroup) {
  if (cgroup.v2) return ConnectFile(wires, cgroup.File("memory.events"));
  Fd event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  BH_ASSIGN(const Fd control, Open(cgroup.File("memory.oom_control"), O_RDONLY));
  BH_TRY(cgroup.Set("cgroup.event_control", Format("{} {}", event.get(), control.get())));
  return Connect(wires, std::move(event), EPOLLIN);
}

}  // namespace

Alarm::Wires Alarm::Wires::To(const LifeCgroups& cgroups) {
  Wires wires{Fd(epoll_create1(EPOLL_CLOEXEC))};
  if (cgroups.memory && !ConnectMemory(wires, *cgroups.memory)) wires.is_complete = false;
  if (cgroups.pids && !ConnectFile(wires, cgroups.pids->File("pids.events"))) {
    wires.is_complete = false;
  }
  return wires;
}

Alarm::Alarm(Loop& loop, Wires wires, std::function<void()> ring)
    : wires_(std::move(wires)), ring_(std::move(ring)), timer_(loop) {
  if (wires_.epoll) watch_.emplace(loop, wires_.epoll.get());
  Listen();
  Ring(kLastEcho);  // For what happened before anyone listened.
}

void Alarm::Listen() {
  if (!watch_) return;
  watch_->WhenReadable([this] {
    std::array<epoll_event, 2> events{};
    epoll_wait(wires_.epoll.get(), events.data(), events.size(), 0);
    Listen();
    Ring(kFirstEcho);
  });
}

void Alarm::Ring(Duration echo) {
  if (echo < kLastEcho || !wires_.is_complete) {
    timer_.Set(echo, [this, echo] { Ring(std::min(4 * echo, kLastEcho)); });
  }
  ring_();
}

}  // namespace bulkhead::cgroups
