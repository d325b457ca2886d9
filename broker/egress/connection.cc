#include "broker/egress/connection.h"

#include "base/format.h"

namespace bulkhead::egress {
namespace {

using Step = OriginStream::Step;

// How long to try an address that is not the last, so that a dead IPv6 route does not take all the
// time.
constexpr Duration kBriefPatience = std::chrono::seconds(3);

Error Closed() { return {Code::kCancelled, "the connection was closed"}; }

// Returns whether all of `from` was passed on.
Awaitable<bool> Copy(Socket& from, Socket& to, WebSocketMask* mask) {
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

Awaitable<void> ServeRelay(ProxyConnection& connection) {
  connection.busy = true;
  const Result<void> reached = co_await connection.Reach(connection.service_port().endpoint, false);
  if (reached) co_await connection.Relay();
  connection.Close(std::nullopt);
}

}  // namespace

void Serve(std::shared_ptr<GatewayState> gateway, uint16_t port, Fd socket) {
  const auto connection = std::make_shared<ProxyConnection>(std::move(gateway), port);
  if (!connection->agent.Open(std::move(socket))) return;
  const bool http = connection->service_port().speaks_http();
  connection->Spawn(http ? ServeHttp(*connection) : ServeRelay(*connection));
}

ProxyConnection::ProxyConnection(std::shared_ptr<GatewayState> gateway, uint16_t port)
    : agent(gateway->loop),
      origin(gateway->loop),
      gateway_(std::move(gateway)),
      port_(port),
      service_port_(gateway_->plan.service_ports.at(port)),
      deadline_(gateway_->loop),
      dialled_(gateway_->loop) {
  gateway_->accepted.insert(this);
}

ProxyConnection::~ProxyConnection() { gateway_->accepted.erase(this); }

void ProxyConnection::Close(const std::optional<std::string>& error) {
  closed_ = true;
  if (meter) meter->Settle();
  agent.Close();
  deadline_.Cancel();
  dialled_.Open();
  Leave(error);
}

void ProxyConnection::Review() {
  const NetworkPlan& plan = gateway_->plan;
  const auto service_port = plan.service_ports.find(port_);
  if (service_port == plan.service_ports.end() || service_port->second != service_port_ ||
      (origin_use_ &&
       Judge(plan, service_port_, origin_use_->endpoint, origin_use_->address).denial)) {
    Close("the topology no longer allows it");
  }
}

void ProxyConnection::AddTo(Traffic& traffic) const {
  if (closed_) return;
  ++traffic.open;
  if (busy) ++traffic.busy;
  if (!origin_use_ || !origin_use_->connected) return;
  traffic.bytes_out += origin.stream().bytes_written();
  traffic.bytes_in += origin.stream().bytes_read();
}

bool ProxyConnection::IsAt(const Endpoint& endpoint, bool tls) {
  return origin_use_ && origin_use_->endpoint == endpoint && origin_use_->tls == tls &&
         origin.IsQuiet();
}

Awaitable<Result<void>> ProxyConnection::Reach(Endpoint endpoint, bool tls) {
  Leave(std::nullopt);
  if (closed_) co_return Closed();
  const EgressVerdict verdict = Judge(gateway_->plan, service_port_, endpoint, std::nullopt);
  if (verdict.denial) co_return Deny(verdict);
  if (gateway_->options.is_offline) {
    co_return Deny({.to = verdict.to, .denial = "this is a replay with --offline"});
  }
  origin_use_ = OriginUse{.to = verdict.to, .endpoint = endpoint, .tls = tls};

  Awaitable<Result<void>> dial =
      service_port_.kind == ServicePort::Kind::kAgent ? DialAgent() : DialService();
  const Result<void> dialled = co_await std::move(dial);
  if (closed_) co_return Closed();
  if (!dialled) {
    Leave(dialled.error().message);
    co_return dialled;
  }
  origin_use_->connected = true;
  origin_use_->recorded = gateway_->recorder.AdmitConnection();
  if (origin_use_->recorded) {
    Connected event{gateway_->options.instance, origin_use_->to, Destination()};
    if (origin_use_->address && !Address::Parse(endpoint.host)) {
      event.address = origin_use_->address->ToString();
    }
    gateway_->recorder.Record(event);
  }
  co_return dialled;
}

void ProxyConnection::Leave(const std::optional<std::string>& error) {
  origin.Close();
  if (!origin_use_) return;
  const auto lasted = std::chrono::steady_clock::now() - origin_use_->began;
  Disconnected event{.from = gateway_->options.instance,
                     .to = origin_use_->to,
                     .endpoint = Destination(),
                     .duration_ms = std::chrono::duration_cast<Duration>(lasted),
                     .error = error};
  if (origin_use_->connected) {
    gateway_->ended.bytes_out += event.bytes_out = origin.stream().bytes_written();
    gateway_->ended.bytes_in += event.bytes_in = origin.stream().bytes_read();
  }
  const bool recorded =
      origin_use_->connected ? origin_use_->recorded : gateway_->recorder.AdmitConnection();
  origin_use_.reset();
  if (recorded) gateway_->recorder.Record(event);
}

Awaitable<void> ProxyConnection::Relay(WebSocketMask* mask) {
  const auto sent = std::make_shared<Latch>(gateway_->loop);
  Spawn(RelayOut(sent));
  const bool received = co_await Copy(origin, agent, mask);
  busy = false;  // A client's pool may keep its socket long after the origin has left.
  if (received) co_await sent->Wait();
  const std::string& failure = origin.stream().failure();
  Close(failure.empty() ? std::nullopt : std::optional(failure));
}

Awaitable<void> ProxyConnection::RelayOut(std::shared_ptr<Latch> sent) {
  co_await Copy(agent, origin, nullptr);
  sent->Open();
  CloseWhenOriginIsSilent();
  co_await agent.AwaitHangUp();
  Close(std::nullopt);
}

void ProxyConnection::Spawn(Awaitable<void> task) {
  asio::co_spawn(gateway_->loop.context(), std::move(task),
                 [self = shared_from_this()](const std::exception_ptr& thrown) {
                   if (thrown) self->Close("the broker failed to serve it");
                 });
}

void ProxyConnection::SetDeadline(Duration time) {
  deadline_.Set(time, [this] { Close(std::nullopt); });
}

void ProxyConnection::CloseWhenOriginIsSilent() {
  deadline_.Set(gateway_->options.bounds.keep_alive, [this, seen = origin.stream().bytes_read()] {
    if (origin.stream().bytes_read() == seen) {
      Close("it stayed silent after the agent had finished");
    } else {
      CloseWhenOriginIsSilent();
    }
  });
}

Error ProxyConnection::Deny(const EgressVerdict& verdict) {
  origin_use_.reset();
  gateway_->recorder.Deny(verdict.to, *verdict.denial);
  return {Code::kDenied, *verdict.denial};
}

std::string ProxyConnection::Destination() const {
  const bool to_agent = service_port_.kind == ServicePort::Kind::kAgent;
  return Authority(
      {to_agent ? service_port_.to : origin_use_->endpoint.host, origin_use_->endpoint.port});
}

Awaitable<Result<void>> ProxyConnection::DialAgent() {
  const auto outcome = std::make_shared<Result<Fd>>(
      Fail(Code::kTimeout, "{} did not accept the connection in time", service_port_.to));
  deadline_.Set(gateway_->options.bounds.connect_time, [this] { dialled_.Open(); });
  gateway_->options.dial(service_port_.to, service_port_.endpoint.port,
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

Awaitable<Result<void>> ProxyConnection::DialService() {
  const Result<std::vector<Address>> addresses = co_await LookUp();
  if (closed_) co_return Closed();
  if (!addresses) co_return addresses.error();
  const Duration patience = gateway_->options.bounds.connect_time;
  const auto give_up = std::chrono::steady_clock::now() + patience;
  std::optional<EgressVerdict> denied;
  std::optional<Error> failed;
  for (const Address& address : *addresses) {
    const EgressVerdict verdict = Judge(gateway_->plan, service_port_, origin_use_->endpoint,
                                        address, IsOfThisMachine(address));
    if (verdict.denial) {
      if (!denied) denied = verdict;
      continue;
    }
    origin_use_->to = verdict.to;
    origin_use_->address = address;
    const Duration time = &address == &addresses->back() ? patience : kBriefPatience;
    const Result<void> connected = co_await ConnectTo(address, time);
    if (closed_ || connected) co_return connected;
    if (!failed) failed = connected.error();
    if (std::chrono::steady_clock::now() >= give_up) break;
  }
  if (failed) co_return Fail(failed->code, "cannot reach {}: {}", Destination(), failed->message);
  if (denied) co_return Deny(*denied);
  co_return Fail(Code::kFailed, "{} has no address", origin_use_->endpoint.host);
}

// Closing the connection does not end a lookup, so a life has no more lookups than it may have
// connections.
Awaitable<Result<std::vector<Address>>> ProxyConnection::LookUp() {
  const std::optional<Address> literal = Address::Parse(origin_use_->endpoint.host);
  if (literal && !origin_use_->tls) co_return std::vector<Address>(1, *literal);
  auto resolve = [resolve = gateway_->options.resolve, host = origin_use_->endpoint.host, literal,
                  tls = origin_use_->tls]() -> Result<std::vector<Address>> {
    if (tls) LoadAuthorities();
    if (literal) return std::vector<Address>(1, *literal);
    return resolve(host);
  };
  // An agent that asks for slow names must not hold up the shared threads.
  auto lookup = gateway_->loop.OffloadLong(std::move(resolve));
  Latch resolved(gateway_->loop);
  TaskGroup waiting;
  waiting.Spawn(resolved.OpenAfter(lookup));
  co_await resolved.Wait();
  co_return lookup.Take();
}

Awaitable<Result<void>> ProxyConnection::ConnectTo(Address address, Duration patience) {
  BH_CO_ASSIGN(Fd fd, BeginConnecting(address, origin_use_->endpoint.port));
  BH_CO_TRY(origin.Open(std::move(fd)));
  deadline_.Set(patience, [this] { origin.Interrupt(); });
  Step step = co_await origin.Connect();
  if (step == Step::kDone && origin_use_->tls) {
    deadline_.Set(gateway_->options.bounds.connect_time, [this] { origin.Interrupt(); });
    step = co_await origin.Handshake(origin_use_->endpoint.host);
  }
  deadline_.Cancel();
  if (step == Step::kDone) co_return Result<void>();
  if (origin.interrupted()) co_return Fail(Code::kTimeout, "it did not answer in time");
  if (step == Step::kEnded) co_return Fail(Code::kFailed, "it hung up during the TLS handshake");
  co_return Fail(Code::kFailed, "{}", origin.stream().failure());
}

}  // namespace bulkhead::egress
