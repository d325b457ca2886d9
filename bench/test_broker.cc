#include "bench/test_broker.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/process.h"
#include "base/units.h"
#include "bench/machine.h"
#include "frontends/library/control.h"

namespace bulkhead::bench {
namespace {

constexpr Duration kLongTimeout = std::chrono::minutes(10);

// Readable from the first request to stop, which no longer kills this process.
Result<Fd> WatchForInterruption() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Fd watch(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!watch) return FailErrno("cannot watch for signals");
  return watch;
}

bool BecomesReadable(const Fd& fd, Duration within) {
  pollfd wanted{fd.get(), POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(within.count())) > 0;
}

}  // namespace

Result<std::unique_ptr<TestBroker>> TestBroker::Start() {
  BH_ASSIGN(Fd interrupted, WatchForInterruption());
  std::string scratch = fs::absolute(ScratchFolder()) / "bulkhead-bench-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) {
    return FailErrno("cannot make a scratch home in {}", ScratchFolder());
  }
  std::unique_ptr<TestBroker> test_broker(new TestBroker(scratch));
  test_broker->interrupted_ = std::move(interrupted);
  setenv("BULKHEAD_HOME", (scratch + "/home").c_str(), /*replace=*/1);
  setenv("XDG_CONFIG_HOME", scratch.c_str(), /*replace=*/1);  // So every limit is the default.
  BH_ASSIGN(test_broker->launcher_, client::Launcher::Find());
  BH_TRY(test_broker->Connect());
  return test_broker;
}

TestBroker::~TestBroker() {
  // The broker copes with what overlayfs leaves in a volume.
  if (channel_ && session_) (void)channel_->Call(control::Remove{});
  channel_.reset();
  if (launcher_) {
    if (const Result<bool> down = client::ShutDown(*launcher_, /*leave_running=*/false); !down) {
      cli::Note(Format("{} is left behind: {}", scratch_.native(), down.error().message));
      return;
    }
  }
  if (const Result<void> removed = RemoveTree(scratch_); !removed) cli::NoteError(removed.error());
}

Result<void> TestBroker::Up(std::string_view durability, std::string_view topology,
                            Duration timeout) {
  BH_TRY(RemoveSession());
  if (setup_.sandbox) BH_TRY(config_);
  BH_ASSIGN(const control::Up up, UpCallFor(Format("durability: {}\n{}", durability, topology),
                                            setup_, config_ ? *config_ : Config(), scratch_));
  // A provider may have an image to build first.
  if (up.topology->providers) timeout = kLongTimeout;
  BH_ASSIGN(const control::Up::Answer started, Call(up, timeout));
  session_ = started.session.name;
  channel_->SetSession(session_);
  return {};
}

Result<Clock::duration> TestBroker::TimeUp(std::string_view topology, uint64_t messages) {
  BH_TRY(RemoveSession());
  const Clock::time_point start = Clock::now();
  BH_TRY(Up("process", topology, kLongTimeout));
  while (messages > 0) {
    BH_ASSIGN(const auto mail, Call(wire::Recv{.timeout_ms = std::chrono::seconds(1)}));
    messages -= mail.messages.size();
    if (!mail.messages.empty()) continue;
    BH_ASSIGN(const control::SessionInfo session, Session());
    const bool failed = std::ranges::any_of(
        session.agents, [](const auto& agent) { return agent.ended && agent.exit_code != 0; });
    if (!failed && Clock::now() - start < kLongTimeout) continue;
    BH_ASSIGN(const std::string errors, AgentErrors());
    return Fail(Code::kFailed, "an agent failed, or never reported\n{}", errors);
  }
  return Clock::now() - start;
}

Result<void> TestBroker::RemoveSession() {
  if (std::exchange(session_, std::nullopt)) BH_TRY(Call(control::Remove{}, kLongTimeout));
  channel_->SetSession(std::nullopt);
  return {};
}

Result<control::SessionInfo> TestBroker::Session() {
  BH_ASSIGN(control::Ps::Answer listed, Call(control::Ps{}));
  if (listed.sessions.empty()) return Error{Code::kFailed, "the session has vanished"};
  return std::move(listed.sessions.front());
}

Result<control::SessionInfo> TestBroker::Until(
    std::string_view what, const std::function<bool(const control::SessionInfo&)>& ready) {
  for (const auto deadline = Clock::now() + kHangTimeout; Clock::now() < deadline;) {
    BH_ASSIGN(control::SessionInfo session, Session());
    if (ready(session)) return session;
    BH_TRY(Pause(Duration(5)));
  }
  BH_ASSIGN(const std::string errors, AgentErrors());
  return Fail(Code::kTimeout, "waited {} for {}\n{}", FormatDuration(kHangTimeout), what, errors);
}

Result<std::string> TestBroker::AgentErrors() {
  BH_ASSIGN(const control::Logs::Answer page, Call(control::Logs{}));
  std::string text;
  for (const control::Output& output : page.output) {
    text += Format("{} | {}", output.agent, output.data.data);
  }
  return text;
}

Result<void> TestBroker::Pause(Duration duration) {
  if (BecomesReadable(interrupted_, duration)) return Error{Code::kCancelled, "interrupted"};
  return {};
}

Result<pid_t> TestBroker::BrokerPid() {
  BH_ASSIGN(const control::BrokerStatus::Answer status, Call(control::BrokerStatus{}));
  return status.pid;
}

Result<void> TestBroker::KillBroker() {
  BH_ASSIGN(const pid_t pid, BrokerPid());
  const std::optional<ProcessId> broker = IdentifyProcess(pid);
  const Fd ended = broker ? OpenProcess(*broker) : Fd();
  if (!ended) return Error{Code::kFailed, "the broker ended before it was killed"};
  channel_.reset();
  if (kill(pid, SIGKILL) != 0) return FailErrno("cannot kill the broker");
  if (!BecomesReadable(ended, kHangTimeout))
    return Error{Code::kTimeout, "the broker does not die"};
  return Connect();
}

Result<void> TestBroker::Connect() {
  BH_ASSIGN(channel_, client::Connect(*launcher_, session_));
  return {};
}

Result<agentlink::Answered> TestBroker::Await(agentlink::CallId call, std::string_view op,
                                              Duration timeout) {
  const std::array wake{interrupted_.get()};
  BH_ASSIGN(auto answered, channel_->Next(agentlink::DeadlineAfter(timeout), wake));
  if (answered) return std::move(*answered);
  channel_->Abandon(call);
  BH_TRY(Pause(Duration(0)));
  return Fail(Code::kTimeout, "`{}` had no answer within {}", op, FormatDuration(timeout));
}

Result<wire::Body> TestBroker::AwaitReply(wire::MessageId request, Duration timeout) {
  BH_ASSIGN(wire::Wait::Answer answer, Call(wire::Wait{.messages = {request}}, timeout));
  wire::Reply& reply = answer.replies.front();
  if (reply.ok) return std::move(reply.body);
  BH_ASSIGN(const std::string errors, AgentErrors());
  return Fail(Code::kFailed, "{}\n{}", cli::DescribeFailure(reply), errors);
}

}  // namespace bulkhead::bench
