#pragma once

// One connection from a sandbox, and the connection to the origin that serves it for now. Its
// coroutines own it.

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "broker/egress/gateway.h"
#include "broker/egress/mask.h"
#include "broker/egress/meter.h"
#include "broker/egress/policy.h"
#include "broker/egress/recorder.h"
#include "broker/egress/socket.h"

namespace bulkhead::egress {

class ProxyConnection;

// What a gateway shares with its connections, whose coroutines may end a little after it.
struct GatewayState {
  Loop& loop;
  GatewayOptions options;
  NetworkPlan plan;
  SecretValues secrets;
  Recorder recorder{loop, options};
  // Each leaves when its last coroutine ends, never within Close.
  std::set<ProxyConnection*> accepted;
  Traffic ended;
};

class ProxyConnection : public std::enable_shared_from_this<ProxyConnection> {
 public:
  ProxyConnection(std::shared_ptr<GatewayState> gateway, uint16_t port);
  ~ProxyConnection();

  void Close(const std::optional<std::string>& error);
  // Closes the connection if the plan no longer allows it.
  void Review();
  void AddTo(Traffic& traffic) const;

  // Whether `origin` is still connected to `endpoint`, and ready for a request.
  bool IsAt(const Endpoint& endpoint, bool tls);
  // Connects `origin`, if the plan allows it, and records the outcome.
  Awaitable<Result<void>> Reach(Endpoint endpoint, bool tls);
  // Closes `origin`, and records that.
  void Leave(const std::optional<std::string>& error);

  // Copies both ways until both have ended, and closes. What the origin sends goes through `mask`,
  // if there is one.
  Awaitable<void> Relay(WebSocketMask* mask = nullptr);

  // Runs `task` beside the caller, and keeps the connection until it ends.
  void Spawn(Awaitable<void> task);
  // Closes after `time`, unless the deadline is set again or cleared.
  void SetDeadline(Duration time);
  void ClearDeadline() { deadline_.Cancel(); }
  // For when the agent has stopped writing, which cannot be told from its having left.
  void CloseWhenOriginIsSilent();

  GatewayState& gateway() const { return *gateway_; }
  const ServicePort& service_port() const { return service_port_; }
  bool closed() const { return closed_; }

  Socket agent;
  Socket origin;
  bool busy = false;
  std::shared_ptr<TokenMeter> meter;  // Of the exchange under way. Closing settles it.

 private:
  // One connection to an origin, from the moment that its endpoint is allowed.
  struct OriginUse {
    std::string to;
    Endpoint endpoint;
    bool tls = false;
    std::optional<Address> address;
    std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
    bool connected = false;
    bool recorded = false;
  };

  Error Deny(const EgressVerdict& verdict);
  std::string Destination() const;
  Awaitable<Result<void>> DialAgent();
  Awaitable<Result<void>> DialService();
  Awaitable<Result<std::vector<Address>>> LookUp();
  Awaitable<Result<void>> ConnectTo(Address address, Duration patience);
  Awaitable<void> RelayOut(std::shared_ptr<Latch> sent);

  std::shared_ptr<GatewayState> gateway_;
  uint16_t port_;
  ServicePort service_port_;
  std::optional<OriginUse> origin_use_;
  Timer deadline_;
  Latch dialled_;
  bool closed_ = false;
};

// `port` is one of the plan's.
void Serve(std::shared_ptr<GatewayState> gateway, uint16_t port, Fd socket);
// Serves the requests on a connection to the proxy or to a `url` service, and closes it.
// It is in exchange.cc.
Awaitable<void> ServeHttp(ProxyConnection& connection);

}  // namespace bulkhead::egress
