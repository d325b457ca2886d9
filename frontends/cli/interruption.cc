#include "frontends/cli/interruption.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/fd.h"
#include "base/format.h"

namespace bulkhead::cli {
namespace {

// Runs on a thread of its own, so that the user can leave even while the command waits for the
// broker.
[[noreturn]] void AwaitSignals(sigset_t caught, int happened) {
  // Some programs, such as `timeout`, send each signal twice.
  constexpr std::chrono::milliseconds kEcho{500};
  int number = 0;
  sigwait(&caught, &number);
  eventfd_write(happened, 1);
  const auto first = std::chrono::steady_clock::now();
  while (true) {
    sigwait(&caught, &number);
    if (number == SIGINT && std::chrono::steady_clock::now() - first > kEcho) _exit(1);
  }
}

}  // namespace

Result<Interruption> Interruption::Catch() {
  sigset_t caught;
  sigemptyset(&caught);
  sigaddset(&caught, SIGINT);
  sigaddset(&caught, SIGTERM);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&caught, SIGHUP);  // Under nohup, it stays ignored.
  const int happened = eventfd(0, EFD_CLOEXEC);
  if (happened < 0) return FailErrno("cannot watch for signals");
  pthread_sigmask(SIG_BLOCK, &caught, nullptr);
  std::thread(AwaitSignals, caught, happened).detach();
  return Interruption(happened);
}

bool Interruption::Happened() const {
  pollfd signalled{fd(), POLLIN, 0};
  return poll(&signalled, 1, 0) > 0;
}

Result<void> Interruption::ExitDuring(const std::function<Result<void>()>& work,
                                      const std::function<void()>& clean_up) const {
  const Fd done(eventfd(0, EFD_CLOEXEC));
  if (!done) return FailErrno("cannot watch for signals");
  std::thread watcher([&] {
    std::array<pollfd, 2> ready{{{fd(), POLLIN, 0}, {done.get(), POLLIN, 0}}};
    while (poll(ready.data(), ready.size(), -1) < 0 && errno == EINTR) {
    }
    if (ready[0].revents == 0) return;
    clean_up();
    _exit(1);
  });
  Result<void> result = work();
  eventfd_write(done.get(), 1);
  watcher.join();
  return result;
}

}  // namespace bulkhead::cli
