#pragma once

// A sandbox's only way to the network: the proxy and the services that its links allow.

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/fd.h"
#include "base/time.h"
#include "broker/egress/address.h"
#include "broker/egress/plan.h"
#include "broker/egress/recorded_answers.h"
#include "broker/loop/loop.h"
#include "protocol/control/service_events.h"

namespace bulkhead::egress {

// Each secret's value, by its name.
using SecretValues = std::map<std::string, std::string>;

struct Traffic {
  uint64_t open = 0;
  // Those of `open` on which an answer may be awaited: an HTTP exchange that has not ended, or a
  // tunnel, whose content cannot be judged.
  uint64_t busy = 0;
  uint64_t bytes_out = 0;  // From the sandbox, over the whole life.
  uint64_t bytes_in = 0;
};

// What one life may make the broker hold.
struct Bounds {
  size_t connections = 256;
  Duration head_time = std::chrono::seconds(30);   // From a request's first byte to its body.
  Duration keep_alive = std::chrono::minutes(10);  // Between requests, or half closed.
  Duration connect_time = std::chrono::seconds(30);
  // How many connections, and again how many denials, are recorded one by one.
  double event_burst = 2000;
  double events_per_second = 20;
};

struct GatewayOptions {
  std::string instance;  // The `from` of its events.
  // Neither `record` nor `metered` may destroy or update the gateway.
  std::function<void(const NetworkEvent&)> record;
  // Tokens that a service with a `meter` has used since the last call.
  std::function<void(const std::string& service, uint64_t tokens)> metered;
  // Asked before each request to such a service. The agent gets an error as the status 402.
  std::function<Result<void>()> may_call_model;
  // Connects to a port of another agent's, and calls back on the loop, at once or later. May be
  // empty if no plan has a port that leads to an agent.
  std::function<void(const std::string& agent, uint16_t port, std::function<void(Result<Fd>)>)>
      dial;
  // Called on other threads, and perhaps after the gateway has gone.
  std::function<Result<std::vector<Address>>(const std::string& name)> resolve = Resolve;
  Bounds bounds;
  // For services with `record`. Without it, nothing is recorded.
  std::shared_ptr<RecordedAnswers> recordings;
  bool plays_recordings = false;  // Those services' answers come from the recording instead.
  bool is_offline = false;        // No origin is reached.
};

struct GatewayState;

// Serves the connections that one life makes to the ports of its plan. Lives on the loop, in a
// process that ignores SIGPIPE.
class Gateway {
 public:
  Gateway(Loop& loop, GatewayOptions options, NetworkPlan plan, SecretValues secrets);
  // Closes every connection, and calls nothing back.
  ~Gateway();
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;

  // `socket` is a connected stream socket.
  void Accept(uint16_t port, Fd socket);

  // Closes the connections that `plan` does not allow. Headers change with the next request.
  void Update(NetworkPlan plan, SecretValues secrets);

  // Closes every connection and records that. For the end of a life.
  void CloseAll();

  Traffic traffic() const;

 private:
  std::shared_ptr<GatewayState> state_;
};

}  // namespace bulkhead::egress
