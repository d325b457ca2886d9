#include "broker/egress/gateway.h"

#include "base/format.h"
#include "broker/egress/connection.h"
#include "broker/egress/rewrite.h"
#include "broker/egress/socket.h"

namespace bulkhead::egress {

Gateway::Gateway(Loop& loop, GatewayOptions options, NetworkPlan plan, SecretValues secrets)
    : state_(new GatewayState{loop, std::move(options), std::move(plan), std::move(secrets)}) {}

Gateway::~Gateway() {
  state_->recorder.Stop();
  CloseAll();
}

void Gateway::Accept(uint16_t port, Fd socket) {
  const NetworkPlan& plan = state_->plan;
  const auto service_port = plan.service_ports.find(port);
  if (service_port == plan.service_ports.end()) {
    state_->recorder.Deny(Format("127.0.0.1:{}", port),
                          Format("no link from {} has port {}", plan.from, port));
    return;
  }
  const size_t limit = state_->options.bounds.connections;
  if (state_->accepted.size() < limit) {
    Serve(state_, port, std::move(socket));
    return;
  }
  const Error full = Fail(Code::kFull, "{} has {} connections open, which is the limit; close some",
                          state_->options.instance, limit);
  const ServicePort::Kind kind = service_port->second.kind;
  state_->recorder.Deny(kind == ServicePort::Kind::kProxy ? "the proxy" : service_port->second.to,
                        full.message);
  if (service_port->second.speaks_http()) {
    const std::string refusal = Refusal(full);
    std::string_view rest = refusal;
    OriginStream(socket.get()).Write(rest);
  }
}

void Gateway::Update(NetworkPlan plan, SecretValues secrets) {
  state_->plan = std::move(plan);
  state_->secrets = std::move(secrets);
  for (ProxyConnection* connection : state_->accepted) connection->Review();
}

void Gateway::CloseAll() {
  for (ProxyConnection* connection : state_->accepted) connection->Close(std::nullopt);
  state_->recorder.Flush();
}

Traffic Gateway::traffic() const {
  Traffic traffic = state_->ended;
  for (const ProxyConnection* connection : state_->accepted) connection->AddTo(traffic);
  return traffic;
}

}  // namespace bulkhead::egress
