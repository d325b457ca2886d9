#pragma once

// What a gateway shares with its connections, whose coroutines may end a little after it.

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "broker/egress/gateway.h"
#include "broker/egress/recorder.h"

namespace bulkhead::egress {

// A connection, as its gateway sees it.
class AcceptedClient {
 public:
  virtual ~AcceptedClient() = default;

  virtual void Close(const std::optional<std::string>& error) = 0;
  // Closes it if the plan no longer allows it.
  virtual void Review() = 0;
  virtual void AddTo(Traffic& traffic) const = 0;
};

struct GatewayState {
  Loop& loop;
  GatewayOptions options;
  NetworkPlan plan;
  SecretValues secrets;
  Recorder recorder{loop, options};
  std::set<AcceptedClient*>
      accepted;  // Each leaves when its last coroutine ends, never within Close.
  Traffic ended;
};

// `port` is one of the plan's.
void Serve(std::shared_ptr<GatewayState> gateway, uint16_t port, Fd socket);

}  // namespace bulkhead::egress
