#include "broker/egress/gateway.h"

#include "base/format.h"
#include "broker/egress/rewrite.h"
#include "broker/egress/shared.h"
#include "broker/egress/stream.h"

namespace bulkhead::egress {

Gateway::Gateway(Loop& loop, GatewayOptions options, Plan plan, SecretValues secrets)
    : shared_(new Shared{loop, std::move(options), std::move(plan), std::move(secrets)}) {}

Gateway::~Gateway() {
  shared_->recorder.Stop();
  CloseAll();
}

void Gateway::Accept(uint16_t port, Fd socket) {
  const Plan& plan = shared_->plan;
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
  const Door::Kind kind = door->second.kind;
  shared_->recorder.Deny(kind == Door::Kind::kProxy ? "the proxy" : door->second.to, full.message);
  if (kind == Door::Kind::kProxy || kind == Door::Kind::kUrl) {
    const std::string refusal = Refusal(full);
    std::string_view rest = refusal;
    Stream(socket.get()).Write(rest);
  }
}

void Gateway::Update(Plan plan, SecretValues secrets) {
  shared_->plan = std::move(plan);
  shared_->secrets = std::move(secrets);
  for (Accepted* connection : shared_->accepted) connection->Review();
}

void Gateway::CloseAll() {
  for (Accepted* connection : shared_->accepted) connection->Close(std::nullopt);
  shared_->recorder.Flush();
}

Traffic Gateway::traffic() const {
  Traffic traffic = shared_->ended;
  for (const Accepted* connection : shared_->accepted) connection->AddTo(traffic);
  return traffic;
}

}  // namespace bulkhead::egress
