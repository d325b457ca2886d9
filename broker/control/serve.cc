#include "broker/control/serve.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "broker/control/broker.h"
#include "broker/keeper/keeper.h"
#include "broker/sessions/log.h"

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

int Report(const Error& error) {
  std::fprintf(stderr, "%s\n", error.message.c_str());
  return client::kBrokerCannotStart;
}

Result<int> Run(bool on_demand, rocksdb::Env* env, std::optional<LogFormat> log_format) {
  const Fd signals = TakeSignals();
  RaiseDescriptorLimit();
  BH_ASSIGN(const Home home, Home::Open());
  BH_ASSIGN(const Fd lock, Open(home.broker_lock(), O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return client::kBrokerLockTaken;
  BH_ASSIGN(const Config config, LoadConfig());
  sessions::StartLog(log_format.value_or(config.log_format));

  Loop loop;
  Broker broker(loop, {home, config, on_demand, env});
  const Result<void> started = broker.Start();
  if (started) {
    Watch signalled(loop, signals.get());
    signalled.WhenReadable([&] { broker.tasks().Spawn(broker.Shutdown(/*leave_running=*/true)); });
    loop.Run();
  }
  broker.Close();
  _exit(started ? 0 : Report(started.error()));
}

}  // namespace

int Serve(bool on_demand, rocksdb::Env* env, std::optional<LogFormat> log_format) {
  const Result<int> code = Run(on_demand, env, log_format);
  return code ? *code : Report(code.error());
}

}  // namespace bulkhead::control
