#include "broker/egress/connection.h"

#include "base/format.h"
#include "broker/egress/exchange.h"
#include "broker/egress/lookup.h"

// g++ 12 miscompiles some expressions around co_await, so each has a statement to itself.

namespace bulkhead::egress {
namespace {

using Step = OriginStream::Step;

// For an address that is not the last, so that a dead IPv6 route does not take all the time.
constexpr Duration kBriefPatience = std::chrono::seconds(3);

Error Closed() { return {Code::kCancelled, "the connection was closed"}; }

// Returns whether all of `from` was passed on.
Task<bool> Copy(Socket& from, Socket& to, WebSocketMask* mask) {
  Step step = Step::kDone;
  while (step == Step::kDone) {
    if (mask != nullptr) from.input = mask->Apply(from.input);
    step = co_await to.Write(from.input);
    if (step != Step::kDone) co_return false;
    from.input.clear();
    step = co_await from.Read();
  }
  if (step == Step::kEnded) to.EndWriting();
  co_return step == Step::kEnded;
}

Task<void> ServeRelay(ProxyConnection& connection) {
  connection.busy = true;
  const Result<void> reached = co_await connection.Reach(connection.door().endpoint, false);
  if (reached) co_await connection.Relay();
  connection.Close(std::nullopt);
}

}  // namespace

void Serve(std::shared_ptr<GatewayState> shared, uint16_t port, Fd socket) {
  const auto connection = std::make_shared<ProxyConnection>(std::move(shared), port);
  if (!connection->agent.Open(std::move(socket))) return;
  const ServicePort::Kind kind = connection->door().kind;
  const bool http = kind == ServicePort::Kind::kProxy || kind == ServicePort::Kind::kUrl;
  connection->Spawn(http ? ServeHttp(*connection) : ServeRelay(*connection));
}

ProxyConnection::ProxyConnection(std::shared_ptr<GatewayState> shared, uint16_t port)
    : agent(shared->loop),
      origin(shared->loop),
      shared_(std::move(shared)),
      port_(port),
      door_(shared_->plan.doors.at(port)),
      deadline_(shared_->loop),
      dialled_(shared_->loop) {
  shared_->accepted.insert(this);
}

ProxyConnection::~ProxyConnection() { shared_->accepted.erase(this); }

void ProxyConnection::Close(const std::optional<std::string>& error) {
  closed_ = true;
  if (meter) meter->Settle();
  agent.Close();
  deadline_.Cancel();
  dialled_.Open();
  Leave(error);
}

void ProxyConnection::Review() {
  const NetworkPlan& plan = shared_->plan;
  const auto door = plan.doors.find(port_);
  if (door == plan.doors.end() || door->second != door_ ||
      (visit_ && Judge(plan, door_, visit_->endpoint, visit_->address).denial)) {
    Close("the topology no longer allows it");
  }
}

void ProxyConnection::AddTo(Traffic& traffic) const {
  if (closed_) return;
  ++traffic.open;
  if (busy) ++traffic.busy;
  if (!visit_ || !visit_->connected) return;
  traffic.bytes_out += origin.stream().bytes_written();
  traffic.bytes_in += origin.stream().bytes_read();
}

bool ProxyConnection::IsAt(const Endpoint& endpoint, bool tls) {
  return visit_ && visit_->endpoint == endpoint && visit_->tls == tls && origin.IsQuiet();
}

Task<Result<void>> ProxyConnection::Reach(Endpoint endpoint, bool tls) {
  Leave(std::nullopt);
  if (closed_) co_return Closed();
  const EgressVerdict verdict = Judge(shared_->plan, door_, endpoint, std::nullopt);
  if (verdict.denial) co_return Deny(verdict);
  if (shared_->options.is_offline) {
    co_return Deny({.to = verdict.to, .denial = "this is a replay with --offline"});
  }
  visit_ = Visit{.to = verdict.to, .endpoint = endpoint, .tls = tls};

  Task<Result<void>> dial = door_.kind == ServicePort::Kind::kAgent ? DialAgent() : DialService();
  const Result<void> dialled = co_await std::move(dial);
  if (closed_) co_return Closed();
  if (!dialled) {
    Leave(dialled.error().message);
    co_return dialled;
  }
  visit_->connected = true;
  visit_->recorded = shared_->recorder.AdmitConnection();
  if (visit_->recorded) {
    Connected event{shared_->options.instance, visit_->to, Destination()};
    if (visit_->address && !Address::Parse(endpoint.host)) {
      event.address = visit_->address->ToString();
    }
    shared_->recorder.Record(event);
  }
  co_return dialled;
}

void ProxyConnection::Leave(const std::optional<std::string>& error) {
  origin.Close();
  if (!visit_) return;
  const auto lasted = std::chrono::steady_clock::now() - visit_->began;
  Disconnected event{.from = shared_->options.instance,
                     .to = visit_->to,
                     .endpoint = Destination(),
                     .duration_ms = std::chrono::duration_cast<Duration>(lasted),
                     .error = error};
  if (visit_->connected) {
    shared_->ended.bytes_out += event.bytes_out = origin.stream().bytes_written();
    shared_->ended.bytes_in += event.bytes_in = origin.stream().bytes_read();
  }
  const bool recorded = visit_->connected ? visit_->recorded : shared_->recorder.AdmitConnection();
  visit_.reset();
  if (recorded) shared_->recorder.Record(event);
}

Task<void> ProxyConnection::Relay(WebSocketMask* mask) {
  const auto sent = std::make_shared<Latch>(shared_->loop);
  Spawn(RelayOut(sent));
  const bool received = co_await Copy(origin, agent, mask);
  busy = false;  // A pool may keep its end long after the origin has left.
  if (received) co_await sent->Wait();
  const std::string& failure = origin.stream().failure();
  Close(failure.empty() ? std::nullopt : std::optional(failure));
}

Task<void> ProxyConnection::RelayOut(std::shared_ptr<Latch> sent) {
  co_await Copy(agent, origin, nullptr);
  sent->Open();
  CloseWhenOriginIsSilent();
  co_await agent.AwaitHangUp();
  Close(std::nullopt);
}

void ProxyConnection::Spawn(Task<void> task) {
  asio::co_spawn(shared_->loop.context(), std::move(task),
                 [self = shared_from_this()](const std::exception_ptr& thrown) {
                   if (thrown) self->Close("the broker failed to serve it");
                 });
}

void ProxyConnection::SetDeadline(Duration time) {
  deadline_.Set(time, [this] { Close(std::nullopt); });
}

void ProxyConnection::CloseWhenOriginIsSilent() {
  deadline_.Set(shared_->options.bounds.keep_alive, [this, seen = origin.stream().bytes_read()] {
    if (origin.stream().bytes_read() == seen) {
      Close("it stayed silent after the agent had finished");
    } else {
      CloseWhenOriginIsSilent();
    }
  });
}

Error ProxyConnection::Deny(const EgressVerdict& verdict) {
  visit_.reset();
  shared_->recorder.Deny(verdict.to, *verdict.denial);
  return {Code::kDenied, *verdict.denial};
}

std::string ProxyConnection::Destination() const {
  const bool to_agent = door_.kind == ServicePort::Kind::kAgent;
  return Authority({to_agent ? door_.to : visit_->endpoint.host, visit_->endpoint.port});
}

Task<Result<void>> ProxyConnection::DialAgent() {
  const auto outcome = std::make_shared<Result<Fd>>(
      Fail(Code::kTimeout, "{} did not accept the connection in time", door_.to));
  deadline_.Set(shared_->options.bounds.connect_time, [this] { dialled_.Open(); });
  shared_->options.dial(door_.to, door_.endpoint.port,
                        [weak = weak_from_this(), outcome](Result<Fd> result) {
                          *outcome = std::move(result);
                          if (const auto self = weak.lock()) self->dialled_.Open();
                        });
  co_await dialled_.Wait();
  deadline_.Cancel();
  if (closed_) co_return Closed();
  if (!*outcome) co_return outcome->error();
  co_return origin.Open(std::move(**outcome));
}

Task<Result<void>> ProxyConnection::DialService() {
  const Result<std::vector<Address>> addresses = co_await LookUp();
  if (closed_) co_return Closed();
  if (!addresses) co_return addresses.error();
  const Duration patience = shared_->options.bounds.connect_time;
  const auto give_up = std::chrono::steady_clock::now() + patience;
  std::optional<EgressVerdict> denied;
  std::optional<Error> failed;
  for (const Address& address : *addresses) {
    const EgressVerdict verdict =
        Judge(shared_->plan, door_, visit_->endpoint, address, IsOfThisMachine(address));
    if (verdict.denial) {
      if (!denied) denied = verdict;
      continue;
    }
    visit_->to = verdict.to;
    visit_->address = address;
    const Duration time = &address == &addresses->back() ? patience : kBriefPatience;
    const Result<void> connected = co_await ConnectTo(address, time);
    if (closed_ || connected) co_return connected;
    if (!failed) failed = connected.error();
    if (std::chrono::steady_clock::now() >= give_up) break;
  }
  if (failed) co_return Fail(failed->code, "cannot reach {}: {}", Destination(), failed->message);
  if (denied) co_return Deny(*denied);
  co_return Fail(Code::kFailed, "{} has no address", visit_->endpoint.host);
}

// Closing does not end this, so a life has no more lookups than it may have connections.
Task<Result<std::vector<Address>>> ProxyConnection::LookUp() {
  const std::optional<Address> literal = Address::Parse(visit_->endpoint.host);
  if (literal && !visit_->tls) co_return std::vector<Address>(1, *literal);
  Result<Lookup> lookup = BeginLookup(shared_->options, visit_->endpoint.host, visit_->tls);
  if (!lookup) co_return lookup.error();
  Socket finished(shared_->loop);
  const Result<void> opened = finished.Open(std::move(lookup->finished));
  if (!opened) co_return opened.error();
  const Step step = co_await finished.Read();
  if (step != Step::kEnded) co_return Closed();
  co_return lookup->addresses.get();
}

Task<Result<void>> ProxyConnection::ConnectTo(Address address, Duration patience) {
  Result<Fd> fd = BeginConnecting(address, visit_->endpoint.port);
  if (!fd) co_return fd.error();
  const Result<void> opened = origin.Open(std::move(*fd));
  if (!opened) co_return opened;
  deadline_.Set(patience, [this] { origin.Interrupt(); });
  Step step = co_await origin.Connect();
  if (step == Step::kDone && visit_->tls) {
    deadline_.Set(shared_->options.bounds.connect_time, [this] { origin.Interrupt(); });
    step = co_await origin.Handshake(visit_->endpoint.host);
  }
  deadline_.Cancel();
  if (step == Step::kDone) co_return opened;
  if (origin.interrupted()) co_return Fail(Code::kTimeout, "it did not answer in time");
  if (step == Step::kEnded) co_return Fail(Code::kFailed, "it hung up during the TLS handshake");
  co_return Fail(Code::kFailed, "{}", origin.stream().failure());
}

}  // namespace bulkhead::egress
