#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "broker/egress/gateway_state.h"
#include "broker/egress/meter.h"
#include "broker/egress/policy.h"
#include "broker/egress/socket.h"
#include "broker/egress/websocket_mask.h"

namespace bulkhead::egress {

// One connection from a sandbox, and the one to an origin that serves it for now. Its coroutines
// own it.
class ProxyConnection : public AcceptedClient,
                        public std::enable_shared_from_this<ProxyConnection> {
 public:
  ProxyConnection(std::shared_ptr<GatewayState> shared, uint16_t port);
  ~ProxyConnection() override;

  void Close(const std::optional<std::string>& error) override;
  void Review() override;
  void AddTo(Traffic& traffic) const override;

  // Whether `origin` is still connected to `endpoint`, and ready for a request.
  bool IsAt(const Endpoint& endpoint, bool tls);
  // Connects `origin`, if the plan allows it, and records the outcome.
  Task<Result<void>> Reach(Endpoint endpoint, bool tls);
  // Closes `origin`, and records that.
  void Leave(const std::optional<std::string>& error);

  // Copies both ways until both have ended, and closes. What the origin sends goes through `mask`,
  // if there is one.
  Task<void> Relay(WebSocketMask* mask = nullptr);

  // Runs `task` beside the caller, and keeps the connection until it ends.
  void Spawn(Task<void> task);
  // Closes after `time`, unless the deadline is set again or cleared.
  void SetDeadline(Duration time);
  void ClearDeadline() { deadline_.Cancel(); }
  // For when the agent has stopped writing, which cannot be told from its having left.
  void CloseWhenOriginIsSilent();

  GatewayState& shared() const { return *shared_; }
  const ServicePort& door() const { return door_; }
  bool closed() const { return closed_; }

  Socket agent;
  Socket origin;
  bool busy = false;
  std::shared_ptr<TokenMeter> meter;  // Of the exchange under way. Closing settles it.

 private:
  // From the moment that an endpoint is allowed.
  struct Visit {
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
  Task<Result<void>> DialAgent();
  Task<Result<void>> DialService();
  Task<Result<std::vector<Address>>> LookUp();
  Task<Result<void>> ConnectTo(Address address, Duration patience);
  Task<void> RelayOut(std::shared_ptr<Latch> sent);

  std::shared_ptr<GatewayState> shared_;
  uint16_t port_;
  ServicePort door_;
  std::optional<Visit> visit_;
  Timer deadline_;
  Latch dialled_;
  bool closed_ = false;
};

}  // namespace bulkhead::egress
