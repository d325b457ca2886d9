#include "broker/egress/gateway.h"

#include "base/format.h"
#include "broker/egress/gateway_state.h"
#include "broker/egress/rewrite.h"
#include "broker/egress/stream.h"

namespace bulkhead::egress {

Gateway::Gateway(Loop& loop, GatewayOptions options, NetworkPlan plan, SecretValues secrets)
    : shared_(new GatewayState{loop, std::move(options), std::move(plan), std::move(secrets)}) {}

Gateway::~Gateway() {
  shared_->recorder.Stop();
  CloseAll();
}

void Gateway::Accept(uint16_t port, Fd socket) {
  const NetworkPlan& plan = shared_->plan;
  const auto door = plan.doors.find(port);
  if (door == plan.doors.end()) {
    shared_->recorder.Deny(Format("127.0.0.1:{}", port),
                           Format("no link from {} has port {}", plan.from, port));
    return;
  }
  const size_t limit = shared_->options.bounds.connections;
  if (shared_->accepted.size() < limit) {
    Serve(shared_, port, std::move(socket));
    return;
  }
  const Error full = Fail(Code::kFull, "{} has {} connections open, which is the limit; close some",
                          shared_->options.instance, limit);
  const ServicePort::Kind kind = door->second.kind;
  shared_->recorder.Deny(kind == ServicePort::Kind::kProxy ? "the proxy" : door->second.to,
                         full.message);
  if (kind == ServicePort::Kind::kProxy || kind == ServicePort::Kind::kUrl) {
    const std::string refusal = Refusal(full);
    std::string_view rest = refusal;
    OriginStream(socket.get()).Write(rest);
  }
}

void Gateway::Update(NetworkPlan plan, SecretValues secrets) {
  shared_->plan = std::move(plan);
  shared_->secrets = std::move(secrets);
  for (AcceptedClient* connection : shared_->accepted) connection->Review();
}

void Gateway::CloseAll() {
  for (AcceptedClient* connection : shared_->accepted) connection->Close(std::nullopt);
  shared_->recorder.Flush();
}

Traffic Gateway::traffic() const {
  Traffic traffic = shared_->ended;
  for (const AcceptedClient* connection : shared_->accepted) connection->AddTo(traffic);
  return traffic;
}

}  // namespace bulkhead::egress
