#pragma once

// The broker that a benchmark measures, in a scratch home of its own, and the orders that the
// benchmark gives to its agents.

#include <functional>
#include <memory>
#include <string>

#include "agentlink/channel/channel.h"
#include "agentlink/client/bodies.h"
#include "agentlink/client/client.h"
#include "base/fd.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "broker/keeper/keeper.h"
#include "protocol/control/calls.h"

namespace bulkhead::bench {

// Orders and their outcomes are structs with BH_FIELDS.
using agentlink::Pack;
using agentlink::Unpack;

// An agent's main loop: answers each request of the operator's with what `carry_out` returns.
template <class Order, class CarryOut>
Result<void> TakeOrders(agentlink::Client& client, CarryOut carry_out) {
  while (true) {
    BH_ASSIGN(const std::vector<wire::Message> requests, client.Recv({.from = "operator"}));
    BH_ASSIGN(const Order order, Unpack<Order>(requests.front().body));
    BH_ASSIGN(const auto outcome, carry_out(client, order));
    BH_TRY(client.Respond({.message = requests.front().id, .body = Pack(outcome)}));
  }
}

// TakeOrders as a Role's `play`.
template <class Order, auto kCarryOut>
Result<void> PlayOrders(agentlink::Client& client) {
  return TakeOrders<Order>(client, kCarryOut);
}

// How long anything that should be prompt may take before it is a hang.
inline constexpr Duration kHangTimeout = std::chrono::seconds(60);

// Runs the broker that lies beside this program, with one session at a time, of which this process
// is the operator. Every wait is bounded and ends at Ctrl-C, so that the destructor can stop it all
// and remove the home.
class TestBroker {
 public:
  // Changes the environment, so call it before starting any thread that reads that.
  static Result<std::unique_ptr<TestBroker>> Start();
  ~TestBroker();

  // Starts a session from the YAML of a topology's agents, links and so on, after removing the
  // last one. Every agent has this program as ./bulkhead-bench.
  Result<void> Up(std::string_view durability, std::string_view topology,
                  Duration timeout = kHangTimeout);
  // Like Up with durability `process`, but returns once the operator has had that many messages.
  // The time leaves out the removal of the last session, and may be minutes.
  Result<Clock::duration> TimeUp(std::string_view topology, uint64_t messages);

  // Chooses the sandbox of every agent in the sessions that are started from now on.
  void Use(SandboxSetup setup) { setup_ = std::move(setup); }

  // Holds the home, and is removed with it.
  const fs::path& scratch() const { return scratch_; }

  template <class Op>
  Result<typename Op::Answer> Call(const Op& op, Duration timeout = kHangTimeout) {
    BH_ASSIGN(const agentlink::Answered answered, Await(channel_->Start(op), Op::kOp, timeout));
    return answered.template As<typename Op::Answer>();
  }

  // Gives an agent an order, and later collects the outcome.
  template <class Order>
  Result<wire::MessageId> Give(std::string agent, const Order& order) {
    BH_ASSIGN(const auto asked,
              Call(wire::Ask{.to = std::move(agent), .body = Pack(order), .detach = true}));
    return asked.message;
  }
  template <class Outcome>
  Result<Outcome> Collect(wire::MessageId order, Duration timeout = kHangTimeout) {
    BH_ASSIGN(const wire::Body body, AwaitReply(order, timeout));
    return Unpack<Outcome>(body);
  }
  template <class Outcome, class Order>
  Result<Outcome> GiveAndCollect(std::string agent, const Order& order,
                                 Duration timeout = kHangTimeout) {
    BH_ASSIGN(const wire::MessageId given, Give(std::move(agent), order));
    return Collect<Outcome>(given, timeout);
  }

  Result<control::SessionInfo> Session();
  // Fails with kTimeout if the session does not come to be `ready`, which `what` describes.
  Result<control::SessionInfo> Until(std::string_view what,
                                     const std::function<bool(const control::SessionInfo&)>& ready);
  // What the agents have printed. They print only their errors.
  Result<std::string> AgentErrors();

  Result<void> Pause(Duration duration);

  Result<pid_t> BrokerPid();
  // Sends SIGKILL, and returns once the next broker listens.
  Result<void> KillBroker();

 private:
  explicit TestBroker(fs::path scratch) : scratch_(std::move(scratch)) {}

  Result<void> Connect();
  Result<void> RemoveSession();
  Result<agentlink::Answered> Await(agentlink::CallId call, std::string_view op, Duration timeout);
  Result<wire::Body> AwaitReply(wire::MessageId request, Duration timeout);

  const fs::path scratch_;
  Fd interrupted_;
  std::optional<client::Launcher> launcher_;
  SandboxSetup setup_;
  Result<Config> config_ = LoadConfig();  // The user's, read before Start hides it.
  std::optional<std::string> session_;
  std::unique_ptr<agentlink::Channel> channel_;
};

}  // namespace bulkhead::bench
