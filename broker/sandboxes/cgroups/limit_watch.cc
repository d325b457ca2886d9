#include "broker/sandboxes/cgroups/limit_watch.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cgroups {
namespace {

using sandbox::Ending;

// v1 signals before it kills, so a check is repeated, ever later, until the kill must have counted.
constexpr Duration kFirstRecheck(4);
constexpr Duration kLastRecheck(500);
constexpr Duration kShortestDiskInterval(100);

// The descriptors on which the kernel signals that it may have enforced a limit. A cgroup's file is
// always readable, and tells of a change by EPOLLPRI, which a Watch cannot wait for. So an epoll of
// our own stands between.
struct KernelSignals {
  explicit KernelSignals(const LifeCgroups& cgroups) {
    if (cgroups.memory && !AddMemory(*cgroups.memory)) is_complete = false;
    if (cgroups.pids && !AddFile(cgroups.pids->File("pids.events"))) is_complete = false;
  }

  Result<void> Add(Fd source, uint32_t events) {
    epoll_event event{.events = events | EPOLLET};
    if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, source.get(), &event) != 0) {
      return FailErrno("cannot watch a cgroup");
    }
    sources.push_back(std::move(source));
    return {};
  }

  Result<void> AddFile(const fs::path& path) {
    BH_ASSIGN(Fd file, Open(path, O_RDONLY));
    return Add(std::move(file), EPOLLPRI);
  }

  Result<void> AddMemory(const Cgroup& cgroup) {
    if (cgroup.v2) return AddFile(cgroup.File("memory.events"));
    Fd event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    BH_ASSIGN(const Fd control, Open(cgroup.File("memory.oom_control"), O_RDONLY));
    BH_TRY(cgroup.Set("cgroup.event_control", Format("{} {}", event.get(), control.get())));
    return Add(std::move(event), EPOLLIN);
  }

  Fd epoll{epoll_create1(EPOLL_CLOEXEC)};
  std::vector<Fd> sources;
  bool is_complete = true;  // Otherwise there is something that must be polled.
};

Task<> SetOnEachSignal(Loop& loop, int epoll, AsyncEvent& signalled) {
  Watch watch(loop, epoll);
  while (true) {
    co_await watch.Readable();
    std::array<epoll_event, 2> events{};
    epoll_wait(epoll, events.data(), events.size(), 0);
    signalled.Set();
  }
}

}  // namespace

Duration DiskCheckInterval(uint64_t room, Duration unchanged_for, Duration cost) {
  constexpr uint64_t kFastestWriting = 2 * kMiB;  // In a millisecond.
  constexpr Duration kLongestWhenQuiet = std::chrono::seconds(1);
  constexpr Duration kLongest = std::chrono::seconds(30);
  constexpr int kRestPerWork = 20;
  const Duration to_fill(std::min<uint64_t>(room / kFastestWriting, kLongest.count()));
  return std::max({to_fill, std::clamp(unchanged_for / 4, kShortestDiskInterval, kLongestWhenQuiet),
                   kRestPerWork * cost});
}

LimitWatch::LimitWatch(SharedLimits& host, std::shared_ptr<LifeLimits> limits, Alerts alerts)
    : host_(host),
      limits_(std::move(limits)),
      alerts_(std::move(alerts)),
      has_kernel_limit_(limits_->record().memory || limits_->record().processes),
      has_disk_limit_(limits_->record().disk.has_value()) {
  // The host's guards count a life until it has ended, so that one shortage ends only one life.
  memory_member_ = host.memory_watch.Add({limits_, [this] { ReportHit(); }});
  disk_member_ = host.disk_watch.Add({limits_, [this] {
                                        if (alerts_.fills_disk) return alerts_.fills_disk();
                                        watches_.Spawn(BlameForDisk());
                                      }});
}

LimitWatch::~LimitWatch() {
  for (const Promise<bool>& check : checks_) {
    host_.loop.Post([check, is_hit = is_hit_] { check.Set(is_hit); });
  }
}

void LimitWatch::WatchKernel() {
  if (is_watching_ && has_kernel_limit_) watches_.Spawn(ListenToKernel());
}

Task<> LimitWatch::ListenToKernel() {
  const auto connect = [](LifeLimits& life) { return KernelSignals(life.record().Limited()); };
  const KernelSignals signals = co_await Offload(connect);
  AsyncEvent signalled;
  TaskGroup listening;
  if (signals.epoll) listening.Spawn(SetOnEachSignal(host_.loop, signals.epoll.get(), signalled));
  // The first check is for what happened before anyone listened.
  for (Duration recheck = kLastRecheck;;) {
    signalled.Reset();
    if (co_await Offload(std::mem_fn(&LifeLimits::IsHit))) co_return ReportHit();
    if (recheck < kLastRecheck || !signals.is_complete) {
      co_await Unless(signalled, host_.loop.Sleep(recheck));
    } else {
      co_await signalled.Wait();
    }
    recheck = signalled.is_set() ? kFirstRecheck : std::min(4 * recheck, kLastRecheck);
  }
}

void LimitWatch::WatchDisk(bool wanted) {
  if (!wanted) return disk_watch_.Cancel();
  if (is_watching_ && has_disk_limit_ && disk_watch_.empty()) {
    disk_watch_.Spawn(MeasureDiskRepeatedly());
  }
}

Task<> LimitWatch::MeasureDiskRepeatedly() {
  const auto measure = [limits = limits_] {
    const Duration start = ThreadTime();
    const std::optional<uint64_t> room = limits->CheckDisk();
    return std::pair(room, ThreadTime() - start);
  };
  uint64_t last_room = 0;
  Duration unchanged_for{};
  for (Duration interval = kShortestDiskInterval;; unchanged_for += interval) {
    co_await host_.loop.Sleep(interval);
    const auto measured = co_await host_.disk_checks.Offload(measure);
    const auto [room, cost] = measured;
    if (!room) co_return ReportHit();
    if (std::exchange(last_room, *room) != *room) unchanged_for = {};
    interval = DiskCheckInterval(*room, unchanged_for, cost);
  }
}

Promise<bool> LimitWatch::Check() {
  Promise<bool> check = checks_.emplace_back();
  if (checking_.empty()) checking_.Spawn(AnswerChecks());
  return check;
}

// An agent can cause any number of checks, so all that come during one reading share the next.
Task<> LimitWatch::AnswerChecks() {
  const WorkQueue queue = has_disk_limit_ ? host_.disk_checks : queue_;
  const auto look = [limits = limits_] { return limits->IsHitOrFull(); };
  while (!checks_.empty()) {
    const auto asked = std::ssize(checks_);
    const bool is_hit = co_await queue.Offload(look);
    if (is_hit) ReportHit();
    // Whoever is answered may destroy this, so the answers come from the loop.
    std::for_each_n(checks_.begin(), asked, [&](const Promise<bool>& check) {
      host_.loop.Post([check, is_hit] { check.Set(is_hit); });
    });
    checks_.erase(checks_.begin(), checks_.begin() + asked);
  }
}

Task<> LimitWatch::BlameForDisk() {
  const auto blame = [](LifeLimits& life) {
    life.NoteHit({sandbox::Cause::kDisk, 0, "it was filling the host's disk"});
  };
  co_await Offload(blame);
  ReportHit();
}

void LimitWatch::ReportHit() {
  is_hit_ = true;
  if (!is_watching_) return;
  StopWatching();
  alerts_.hit();
}

void LimitWatch::StopWatching() {
  is_watching_ = false;
  disk_member_.reset();
  watches_.Cancel();
  disk_watch_.Cancel();
}

Task<Ending> LimitWatch::Conclude(Ending ending) {
  StopWatching();
  memory_member_.reset();
  const auto conclude = [ending](LifeLimits& life) {
    Ending explained = life.Explain(ending);
    explained.cpu_seconds = life.SampleCpu(0).seconds;
    return std::pair(std::move(explained), life.Release());
  };
  const std::pair<Ending, Result<void>> outcome = co_await Offload(conclude);
  if (!outcome.second) host_.report(outcome.second.error().message);
  is_hit_ = sandbox::IsLimit(outcome.first.cause);
  co_return outcome.first;
}

}  // namespace bulkhead::cgroups
