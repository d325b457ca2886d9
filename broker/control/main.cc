// bulkhead-broker, which `bulkhead serve` and the keeper run. It is a program of its own so that
// no other command pays for loading RocksDB.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/format.h"
#include "broker/client/keeper.h"
#include "broker/control/broker.h"

namespace bulkhead::control {
namespace {

// Must come before any thread starts, so that all of them block these.
Fd TakeSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

Result<int> Serve(bool on_demand) {
  const Fd signals = TakeSignals();
  RaiseDescriptorLimit();
  BH_ASSIGN(const Home home, Home::Open());
  BH_ASSIGN(const Fd lock, Open(home.broker_lock(), O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return client::kBrokerLockTaken;
  BH_ASSIGN(const Config config, LoadConfig());

  Loop loop;
  BH_ASSIGN(const auto broker, Broker::Open(loop, {home, config, on_demand}));
  Watch signalled(loop, signals.get());
  signalled.WhenReadable([&] { broker->Shutdown(/*leave_running=*/true, [] {}); });
  loop.Run();
  return 0;
}

}  // namespace
}  // namespace bulkhead::control

int main(int argc, char** argv) {
  const bool on_demand = argc == 2 && std::string_view(argv[1]) == "--on-demand";
  if (argc > 1 && !on_demand) {
    std::fputs("bulkhead-broker is started by other commands; run `bulkhead serve`\n", stderr);
    return 2;
  }
  const bulkhead::Result<int> served = bulkhead::control::Serve(on_demand);
  if (served) return *served;
  std::fprintf(stderr, "%s\n", served.error().message.c_str());
  return bulkhead::client::kBrokerCannotStart;
}
