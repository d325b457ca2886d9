// Passes HTTP requests from a sandbox to their origin, and the answers back.

#include <unistd.h>

#include <utility>

#include "base/format.h"
#include "broker/egress/connection.h"
#include "broker/egress/http.h"
#include "broker/egress/mask.h"
#include "broker/egress/provider_tools.h"
#include "broker/egress/rewrite.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::egress {
namespace {

using Step = OriginStream::Step;

// Closing at once could fail the agent's upload before it has read the answer.
constexpr Duration kLinger = std::chrono::seconds(5);

// A status after which clients do not try again.
constexpr int kPaymentRequired = 402;

// One request and its response. The two flow at the same time, each a buffer at a time, so nothing
// needs to know of `Expect: 100-continue` or of an answer that comes early.
class ProxyExchange : public std::enable_shared_from_this<ProxyExchange> {
 public:
  explicit ProxyExchange(ProxyConnection& connection)
      : connection_(connection),
        agent_(connection.agent),
        origin_(connection.origin),
        uploader_ended_(connection.gateway().loop) {}

  // Returns whether another request may follow on the connection.
  Awaitable<bool> Run() {
    const Result<bool> asked = co_await ReadRequest();
    if (connection_.closed() || (asked && !*asked)) co_return false;
    Result<void> result = asked ? ChooseRoute() : asked.error();
    if (result && digest_ && connection_.gateway().options.plays_recordings) {
      result = co_await PlayBack();
    } else if (result) {
      result = co_await Forward();
      SettleMeter();
    } else {
      const std::string& to = connection_.service_port().to;
      connection_.gateway().recorder.Deny(to.empty() ? "the proxy" : to, result.error().message);
    }
    if (result) co_return keep_alive_;
    connection_.Leave(result.error().message);
    if (answering_) co_return false;
    const std::string refusal =
        Refusal(result.error(), request_.head().method != "HEAD", refusal_status_);
    connection_.SetDeadline(kLinger);
    co_await agent_.Write(refusal);
    co_return false;
  }

 private:
  // False if the agent has left.
  Awaitable<Result<bool>> ReadRequest() {
    const Bounds& bounds = connection_.gateway().options.bounds;
    Step step = Step::kDone;
    connection_.busy = false;
    connection_.SetDeadline(bounds.keep_alive);
    if (agent_.input.empty()) step = co_await agent_.Read();
    connection_.busy = true;
    connection_.SetDeadline(bounds.head_time);
    Result<bool> whole = false;
    while (step == Step::kDone) {
      whole = request_.ParseHead(agent_.input);
      if (!whole || *whole) break;
      step = co_await agent_.Read();
    }
    connection_.ClearDeadline();
    co_return whole;
  }

  Result<void> ChooseRoute() {
    const GatewayState& shared = connection_.gateway();
    // Only the proxy's port has no service: a connection is closed when its port leaves the plan.
    const topologies::Service* service = FindService(shared.plan, connection_.service_port().to);
    BH_ASSIGN(route_, service == nullptr ? RouteThroughProxy(request_.head())
                                         : RouteToUrl(request_.head(), *service, shared.secrets));
    if (service == nullptr) return {};
    if (service->record && shared.options.recordings) {
      if (route_.websocket) return Error{Code::kInvalid, "`record` cannot keep a WebSocket"};
      digest_.emplace().Add(Format("{} {}\n", request_.head().method, request_.head().target));
      if (shared.options.plays_recordings) return {};
    }
    return service->meter ? StartMeter(*service) : Result<void>();
  }

  std::string Track() const {
    return Format("{}/{}", connection_.gateway().options.instance, connection_.service_port().to);
  }

  Awaitable<Result<void>> PlayBack() {
    if (!request_.head().Items("expect").empty()) {
      co_await agent_.Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    while (true) {
      BH_CO_ASSIGN(const std::string piece, request_.ParseBody(agent_.input));
      digest_->Add(piece);
      if (request_.done()) break;
      const Step read = co_await agent_.Read();
      if (read != Step::kDone) co_return Fail(Code::kInvalid, "the request was cut short");
    }
    GatewayState& shared = connection_.gateway();
    Result<RecordedAnswers::Played> played =
        shared.options.recordings->Play(Track(), digest_->Finish().hex());
    if (!played) {
      shared.recorder.Deny(connection_.service_port().to, played.error().message);
      co_return played.error();
    }
    shared.recorder.Record(Played{shared.options.instance, connection_.service_port().to,
                                  played->number, played->is_same_request});
    answering_ = true;
    keep_alive_ = request_.head().http11 && request_.head().keep_alive && !played->is_cut;
    std::string out = ResponseHead(played->head, false, keep_alive_);
    while (!out.empty()) {
      const Step written = co_await agent_.Write(out);
      if (written != Step::kDone) co_return Fail(Code::kCancelled, "the agent hung up");
      out.resize(kLargestHead);
      out.resize(std::max<ssize_t>(read(played->body.get(), out.data(), out.size()), 0));
    }
    co_return Result<void>();
  }

  std::optional<RecordedAnswers::Recording> BeginRecording(Head head) {
    if (!digest_) return std::nullopt;
    for (Field& field : head.fields) field.value = Mask(route_.secrets).Apply(field.value, true);
    head.reason = Mask(route_.secrets).Apply(head.reason, true);
    return connection_.gateway().options.recordings->Record(Track(), digest_->Finish().hex(), head);
  }

  Result<void> StartMeter(const topologies::Service& service) {
    const GatewayState& shared = connection_.gateway();
    Result<void> allowed =
        shared.options.may_call_model ? shared.options.may_call_model() : Result<void>();
    if (!allowed) refusal_status_ = kPaymentRequired;
    if (route_.call.has_json && !service.provider_tools) {
      tool_check_.emplace(service.name, route_.call.is_gemini_format);
    }
    if (!allowed || !route_.call.counted) return allowed;
    connection_.meter = meter_ = std::make_shared<TokenMeter>(
        *service.meter, *route_.call.counted,
        [&shared, name = service.name](uint64_t tokens) { shared.recorder.Charge(name, tokens); });
    return {};
  }

  // An origin that hangs up without a word has done no work that anyone knows of.
  void SettleMeter() {
    if (!meter_) return;
    if (!answered_) meter_->SetOwing(false);
    meter_->Settle();
    connection_.meter.reset();
  }

  // The usage comes last, so a metered answer is read to its end, for a bounded time.
  void ReadOnForNobody() {
    if (!std::exchange(deserted_, true)) {
      connection_.SetDeadline(connection_.gateway().options.bounds.keep_alive);
    }
  }

  Awaitable<Result<void>> Forward() {
    Result<void> result;
    reused_ = !route_.tunnel && connection_.IsAt(route_.endpoint, route_.tls);
    if (!reused_) result = co_await connection_.Reach(route_.endpoint, route_.tls);
    if (!result) co_return result;
    if (route_.tunnel) {
      co_await agent_.Write("HTTP/1.1 200 Connection established\r\n\r\n");
      co_await connection_.Relay();
      co_return result;
    }

    connection_.Spawn(Upload(shared_from_this()));
    result = co_await Download();
    agent_.Interrupt();
    if (!uploaded_) origin_.Interrupt();
    co_await uploader_ended_.Wait();
    agent_.Resume();

    if (upload_error_) co_return Result<void>(*upload_error_);
    if (result && switched_) {
      WebSocketMask mask(route_.secrets);
      WebSocketMask* const needed = route_.secrets.empty() ? nullptr : &mask;
      co_await connection_.Relay(needed);
    }
    if (result && !origin_keeps_alive_) connection_.Leave(std::nullopt);
    co_return result;
  }

  static Awaitable<void> Upload(std::shared_ptr<ProxyExchange> self) {
    co_await self->SendRequest();
    if (self->uploaded_) co_await self->WatchAgent();
    self->uploader_ended_.Open();
  }

  Awaitable<void> SendRequest() {
    const bool chunked = request_.head().chunked || route_.call.is_compressed;
    BodyReader body(request_, route_.call.is_compressed, digest_ ? &*digest_ : nullptr);
    std::string out = std::move(route_.head);
    while (true) {
      const Result<std::string> piece = NextToSend(body);
      if (!piece) co_return Abandon(piece.error());
      Frame(out, *piece, chunked, body.done());
      const Step written = co_await origin_.Write(out);
      uploaded_ = written == Step::kDone && body.done();
      if (uploaded_ && meter_ && !answered_) meter_->SetOwing(true);
      if (written != Step::kDone || uploaded_) co_return;
      out.clear();
      const Step read = co_await ReadMore(body, agent_);
      if (agent_.interrupted()) co_return;
      if (read != Step::kDone) co_return Abandon(Fail(Code::kInvalid, "the request was cut short"));
    }
  }

  Result<std::string> NextToSend(BodyReader& body) {
    BH_ASSIGN(std::string piece, body.Next(agent_.input));
    if (tool_check_) BH_TRY(tool_check_->Check(piece));
    if (!meter_) return piece;
    return meter_->PassRequest(piece, body.done());
  }

  // A small input may inflate to a great deal, so other connections get a turn between its pieces.
  Awaitable<Step> ReadMore(const BodyReader& body, Socket& from) {
    if (!body.pending()) co_return co_await from.Read();
    co_await asio::post(connection_.gateway().loop.context(), asio::use_awaitable);
    co_return from.usable() ? Step::kDone : Step::kFailed;
  }

  void Abandon(const Error& error) {
    if (error.code == Code::kDenied) {
      connection_.gateway().recorder.Deny(connection_.service_port().to, error.message);
    }
    upload_error_ = error;
    origin_.Interrupt();
  }

  // Lets the origin see the agent leave, so that a model can stop working for nobody.
  Awaitable<void> WatchAgent() {
    if (!agent_.input.empty()) co_return;
    const Step step = co_await agent_.Read();
    if (step == Step::kDone || !agent_.usable()) co_return;
    if (!meter_) origin_.EndWriting();
    if (!deserted_) connection_.CloseWhenOriginIsSilent();
    const bool gone = co_await agent_.AwaitHangUp();
    if (gone && meter_) ReadOnForNobody();
    if (gone && !meter_) connection_.Close(std::nullopt);
  }

  Awaitable<Result<void>> Download() {
    const bool to_head = request_.head().method == "HEAD";
    while (true) {
      Parser response(to_head ? Parser::Kind::kResponseToHead : Parser::Kind::kResponse);
      BH_CO_TRY(co_await ReadResponseHead(response));
      const Head& head = response.head();
      if (head.status >= 200) co_return co_await SendResponse(response);
      switched_ = head.status == 101;
      if (head.status < 100 || (switched_ && !(route_.websocket && uploaded_))) {
        co_return OriginFault("sent a status that nothing asked for");
      }
      const std::string interim = Mask(route_.secrets).Apply(ResponseHead(head, false, true), true);
      if (request_.head().http11) co_await agent_.Write(interim);
      if (switched_) co_return Result<void>();
    }
  }

  Awaitable<Result<void>> ReadResponseHead(Parser& response) {
    while (true) {
      const Result<bool> whole = response.ParseHead(origin_.input);
      if (!whole) co_return OriginFault("gave a bad answer: " + whole.error().message);
      if (*whole) co_return Result<void>();
      const Step step = co_await origin_.Read();
      if (step != Step::kDone) break;
      reused_ = false;
    }
    // The origin closed a kept connection just as it was used. Clients try again when they see the
    // same, but not when they get a 502.
    answering_ = reused_ && !upload_error_;
    co_return OriginFault("hung up without an answer");
  }

  // Says whether the answer's body goes through the meter.
  bool PrepareToMeter(Head& head, bool has_body) {
    answered_ = true;
    if (!meter_) return false;
    meter_->SetOwing(head.status < 300);
    if (head.status >= 300) return false;
    if (has_body && (meter_->edits_answer() || !uploaded_)) head.length.reset();
    return true;
  }

  // For a body that the broker must read. Says whether it has to be decompressed.
  Result<bool> PrepareToRead(Head& head) const {
    const Coding coding = CodingOf(head);
    if (coding == Coding::kPlain) return false;
    if (coding == Coding::kUnknown) {
      return OriginFault("compressed its answer unasked, in a form that the broker cannot read");
    }
    std::erase_if(head.fields,
                  [](const Field& field) { return LowerCase(field.name) == "content-encoding"; });
    head.length.reset();
    return true;
  }

  Awaitable<Result<void>> SendResponse(Parser& response) {
    Head head = response.head();
    const bool metered = PrepareToMeter(head, !response.done());
    Result<bool> compressed = false;
    if (!response.done() && (metered || !route_.secrets.empty())) compressed = PrepareToRead(head);
    if (!compressed) co_return compressed.error();
    BodyReader body(response, *compressed, nullptr);
    const bool http11 = request_.head().http11;
    const bool chunked = http11 && !head.length && !response.done();
    keep_alive_ = http11 && request_.head().keep_alive && uploaded_;
    origin_keeps_alive_ = head.keep_alive;
    answering_ = true;
    std::string out = Mask(route_.secrets).Apply(ResponseHead(head, chunked, keep_alive_), true);
    Mask mask(route_.secrets);
    std::optional<RecordedAnswers::Recording> recording = BeginRecording(head);
    while (true) {
      Result<std::string> piece = body.Next(origin_.input);
      if (!piece) co_return OriginFault("gave a bad answer: " + piece.error().message);
      if (metered) *piece = meter_->PassAnswer(*piece, body.done());
      *piece = mask.Apply(std::move(*piece), body.done());
      if (recording) recording->Add(*piece, body.done());
      Frame(out, *piece, chunked, body.done());
      const Step written = co_await agent_.Write(out);
      if (written != Step::kDone && (!metered || body.done() || connection_.closed())) {
        co_return Fail(Code::kCancelled, "the agent hung up");
      }
      if (written != Step::kDone) ReadOnForNobody();
      if (body.done()) co_return Result<void>();
      out.clear();
      const Step read = co_await ReadMore(body, origin_);
      if (read == Step::kFailed || (read == Step::kEnded && !response.End())) {
        co_return OriginFault("hung up in the middle of its answer");
      }
    }
  }

  static void Frame(std::string& out, std::string_view piece, bool chunked, bool last) {
    if (!chunked) {
      out += piece;
      return;
    }
    AppendChunk(out, piece);
    if (last) out += kLastChunk;
  }

  Error OriginFault(const std::string& what) const {
    const std::string& failure = origin_.stream().failure();
    return Fail(Code::kFailed, "{} {}{}", Authority(route_.endpoint), what,
                failure.empty() ? "" : ": " + failure);
  }

  ProxyConnection& connection_;
  Socket& agent_;
  Socket& origin_;
  Parser request_{Parser::Kind::kRequest};
  RequestRoute route_;
  Latch uploader_ended_;
  std::optional<Error> upload_error_;
  std::optional<int> refusal_status_;
  std::shared_ptr<TokenMeter> meter_;
  std::optional<ProviderToolCheck> tool_check_;
  std::optional<artifact::Sha256> digest_;  // Of a request to a service with `record`.
  bool answered_ = false;                   // The origin has given its final status.
  bool deserted_ = false;                   // The agent has gone, and only the meter reads.
  bool reused_ = false;     // The origin has said nothing since an earlier exchange.
  bool uploaded_ = false;   // The origin has the whole request.
  bool answering_ = false;  // It is too late for an answer of the broker's own.
  bool switched_ = false;
  bool keep_alive_ = false;
  bool origin_keeps_alive_ = false;
};

}  // namespace

Awaitable<void> ServeHttp(ProxyConnection& connection) {
  bool more = true;
  while (more) {
    const auto exchange = std::make_shared<ProxyExchange>(connection);
    more = co_await exchange->Run();
  }
  connection.busy = false;
  connection.Leave(std::nullopt);
  connection.agent.EndWriting();
  connection.SetDeadline(kLinger);
  Step step = Step::kDone;
  while (step == Step::kDone) {
    connection.agent.input.clear();
    step = co_await connection.agent.Read();
  }
  connection.Close(std::nullopt);
}

}  // namespace bulkhead::egress
