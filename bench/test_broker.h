#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "agentlink/channel/channel.h"
#include "base/fd.h"
#include "bench/measures.h"
#include "bench/orders.h"
#include "bench/sandbox_setup.h"
#include "broker/keeper/launcher.h"
#include "protocol/control/calls.h"

namespace bulkhead::bench {

// How long anything that should be prompt may take before it is a hang.
inline constexpr Duration kPatience = std::chrono::seconds(60);

// A scratch home, the broker that lies beside this program, and one session at a time, of which
// this process is the operator. Every wait is bounded and ends at Ctrl-C, so that the destructor
// can stop it all and remove the home.
class TestBroker {
 public:
  // Changes the environment, so call it before starting any thread that reads that.
  static Result<std::unique_ptr<TestBroker>> Start();
  ~TestBroker();

  // Starts a session from the YAML of a topology's agents, links and so on, after removing the
  // last one. Every agent has this program as ./bulkhead-bench.
  Result<void> Up(std::string_view durability, std::string_view topology,
                  Duration patience = kPatience);
  // The same under `process`, and returns once the operator has had that many messages. The time
  // leaves out the removal, and may be minutes.
  Result<Clock::duration> TimeUp(std::string_view topology, uint64_t messages);

  // For every agent in the sessions that are started from now on.
  void Use(SandboxSetup venue) { venue_ = std::move(venue); }

  // Holds the home, and is removed with it.
  const std::filesystem::path& scratch() const { return scratch_; }

  template <class Op>
  Result<typename Op::Answer> Call(const Op& op, Duration patience = kPatience) {
    BH_ASSIGN(const agentlink::Answered answered, Await(channel_->Start(op), Op::kOp, patience));
    return answered.template As<typename Op::Answer>();
  }

  // Gives an agent an order, and later collects the outcome.
  template <class ClientOrder>
  Result<wire::MessageId> Give(std::string agent, const ClientOrder& order) {
    BH_ASSIGN(const auto asked,
              Call(wire::Ask{.to = std::move(agent), .body = Pack(order), .detach = true}));
    return asked.message;
  }
  template <class ClientResult>
  Result<ClientResult> Collect(wire::MessageId order, Duration patience = kPatience) {
    BH_ASSIGN(const wire::Body body, AwaitReply(order, patience));
    return Unpack<ClientResult>(body);
  }

  Result<control::SessionInfo> Session();
  // Fails with kTimeout if the session does not come to be `ready`, which `what` describes.
  Result<control::SessionInfo> Until(std::string_view what,
                                     const std::function<bool(const control::SessionInfo&)>& ready);
  // What the agents have printed. They print only their errors.
  Result<std::string> Complaints();

  Result<void> Pause(Duration duration);

  Result<pid_t> BrokerPid();
  // Sends SIGKILL, and returns once the next broker listens.
  Result<void> KillBroker();

 private:
  explicit TestBroker(std::filesystem::path scratch) : scratch_(std::move(scratch)) {}

  Result<void> Connect();
  Result<void> RemoveSession();
  Result<agentlink::Answered> Await(agentlink::CallId call, std::string_view op, Duration patience);
  Result<wire::Body> AwaitReply(wire::MessageId request, Duration patience);

  const std::filesystem::path scratch_;
  Fd interrupted_;
  std::optional<client::Launcher> launcher_;
  SandboxSetup venue_;
  Result<Config> config_ = LoadConfig();  // The user's, read before Start hides it.
  std::optional<std::string> session_;
  std::unique_ptr<agentlink::Channel> channel_;
};

}  // namespace bulkhead::bench
