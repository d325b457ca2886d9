#include "frontends/library/control.h"

#include <poll.h>

#include "base/format.h"
#include "base/process.h"
#include "protocol/control/calls.h"

namespace bulkhead::client {
namespace {

using agentlink::Channel;

// Without live sessions no keeper backs off, so a call that kills brokers would go on for ever.
constexpr int kMostLaunches = 10;

Error KeepsEnding(const Launcher& launcher) {
  return Fail(Code::kUnavailable, "the broker keeps ending before it answers; see {}",
              launcher.home().broker_log().native());
}

// On a connection of its own, since the one that wants to know is in the middle of an answer.
std::optional<std::string> BrokerVersion(const Home& home) {
  const auto give_up = [](Duration) -> Result<void> { return Error{Code::kUnavailable, ""}; };
  Channel channel(agentlink::ZmqTransport(home.control_socket()), {.while_away = give_up});
  channel.Start(control::BrokerStatus{});
  const auto answered = channel.Next(agentlink::DeadlineAfter(kLaunchTimeout));
  if (!answered || !*answered) return std::nullopt;
  const auto status = (*answered)->As<control::BrokerStatus::Answer>();
  return status ? std::optional(status->version) : std::nullopt;
}

// Fails with kUnavailable if the broker ends before it answers.
Result<void> ShutDownOnce(const Launcher& launcher, bool leave_running) {
  Channel channel(agentlink::ZmqTransport(launcher.home().control_socket()),
                  {.while_away = [&](Duration) -> Result<void> { return KeepsEnding(launcher); }});
  BH_ASSIGN(const auto status, channel.Call(control::BrokerStatus{}));
  const std::optional<ProcessId> broker = IdentifyProcess(status.pid);
  const Result<wire::Empty> answer = channel.Call(control::Shutdown{leave_running});
  if (!answer && answer.error().code != Code::kUnavailable) return answer.error();
  if (const Fd process = broker ? OpenProcess(*broker) : Fd()) {
    pollfd ended{process.get(), POLLIN, 0};
    while (poll(&ended, 1, -1) < 0 && errno == EINTR) {
    }
  }
  BH_TRY(answer);
  return {};
}

}  // namespace

std::function<Result<void>(Duration)> RelaunchBroker(const Launcher& launcher) {
  return [launcher, launches = 0](Duration) mutable -> Result<void> {
    if (!launcher.SessionsLive() && ++launches > kMostLaunches) return KeepsEnding(launcher);
    return launcher.EnsureBroker();
  };
}

Result<std::unique_ptr<Channel>> Connect(const Launcher& launcher,
                                         std::optional<std::string> session) {
  BH_TRY(launcher.EnsureBroker());
  auto version = [home = launcher.home()] { return BrokerVersion(home); };
  return std::make_unique<Channel>(
      agentlink::ZmqTransport(launcher.home().control_socket()),
      Channel::Options{std::move(session), RelaunchBroker(launcher), std::move(version)});
}

Result<std::string> Bind(Channel& channel, const std::string& name_or_id) {
  channel.SetSession(name_or_id);
  if (control::IsId(name_or_id)) return name_or_id;
  BH_ASSIGN(const auto found, channel.Call(control::Identify{}));
  channel.SetSession(found.session_id);
  return found.session_id;
}

Result<bool> ShutDown(const Launcher& launcher, bool leave_running) {
  for (int attempt = 0; attempt < kMostLaunches; ++attempt) {
    if (!launcher.BrokerListens()) {
      if (leave_running || !launcher.SessionsLive()) {
        launcher.AwaitKeeperExit();
        if (!launcher.BrokerListens()) return attempt > 0;
      }
      BH_TRY(launcher.EnsureBroker());
    }
    const Result<void> done = ShutDownOnce(launcher, leave_running);
    if (done) {
      launcher.AwaitKeeperExit();
      return true;
    }
    if (done.error().code != Code::kUnavailable) return done.error();
  }
  return KeepsEnding(launcher);
}

}  // namespace bulkhead::client
