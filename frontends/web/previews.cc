// A server in a sandbox, shown on a subdomain of its own, so that its scripts reach nothing of the
// dashboard's or of another preview's. Both sides' messages are parsed and written anew.

#include <algorithm>

#include "base/format.h"
#include "frontends/web/handlers.h"

namespace bulkhead::web {
namespace {

constexpr std::string_view kPreviewPurpose = "preview";
constexpr std::string_view kPreviewCookie = "bulkhead_preview";
constexpr std::string_view kEntrance = "/.bulkhead-preview?token=";
constexpr Duration kPreviewTtl = std::chrono::hours(12);

struct Preview {
  std::string Label(const Signer& signer) const {
    return signer.Sign("label", Format("{} {} {} {}", session,
                                       created_at.time_since_epoch().count(), agent, port));
  }

  std::string session;
  Instant created_at;
  Instant expires_at;
  std::string agent;
  uint16_t port = 0;

  BH_FIELDS(session, created_at, expires_at, agent, port)
};

bool IsAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool IsOfOneHop(std::string_view name) {
  return IsAmong(name, {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "te",
                        "trailer", "transfer-encoding", "content-length", "upgrade", "expect"});
}

std::string WithoutPreviewCookie(std::string cookies) {
  const std::string start = Format("{}=", kPreviewCookie);
  for (size_t at = 0; (at = cookies.find(start, at)) != std::string::npos;) {
    const size_t end = cookies.find("; ", at);
    cookies.erase(at, end == std::string::npos ? end : end + 2 - at);
  }
  cookies.erase(cookies.find_last_not_of("; ") + 1);
  return cookies;
}

// One request to the agent's server, on a connection of its own.
class PreviewExchange {
 public:
  PreviewExchange(HttpExchange& exchange, WebCaller& caller, const Preview& preview)
      : exchange_(exchange),
        caller_(caller),
        preview_(preview),
        local_(Format("localhost:{}", preview.port)),
        upgrades_(exchange.head().Items("upgrade") == std::vector<std::string>{"websocket"}),
        parser_(exchange.head().method == "HEAD" ? egress::Parser::Kind::kResponseToHead
                                                 : egress::Parser::Kind::kResponse) {}

  Result<void> Run() {
    BH_ASSIGN(const auto dialled,
              caller_.Await(control::Dial{preview_.agent, preview_.port}, exchange_.stream()));
    connection_ = dialled.connection;
    BH_TRY(SendRequest());
    while (true) {
      BH_ASSIGN(const bool whole, parser_.ParseHead(input_));
      if (whole) break;
      BH_ASSIGN(const bool open, Fetch());
      if (!open) return Error{Code::kUnavailable, "the agent's server did not answer"};
    }
    if (parser_.head().status >= 200) return SendResponse();
    if (upgrades_ && parser_.head().status == 101) return Tunnel();
    return Error{Code::kUnavailable, "the agent's server gave an interim response"};
  }

 private:
  Result<void> Push(std::string bytes) {
    BH_TRY(caller_.Await(control::DialWrite{connection_, {std::move(bytes)}}, exchange_.stream()));
    return {};
  }

  // False at the end.
  Result<bool> Fetch() {
    BH_ASSIGN(const auto read, caller_.Await(control::DialRead{connection_}, exchange_.stream()));
    input_ += read.data.data;
    return !read.data.data.empty();
  }

  // Development servers refuse any Host or Origin but their own.
  std::string RequestHead() const {
    const egress::Head& head = exchange_.head();
    std::string text = Format("{} {} HTTP/1.1\r\nHost: {}\r\n", head.method, head.target, local_);
    for (auto [name, value] : head.fields) {
      const std::string lower = topologies::LowerCase(name);
      if (lower == "cookie") value = WithoutPreviewCookie(value);
      if (lower == "origin") value = "http://" + local_;
      if (IsOfOneHop(lower) || lower == "host" || (lower == "cookie" && value.empty())) continue;
      text += Format("{}: {}\r\n", name, value);
    }
    if (head.length) text += Format("Content-Length: {}\r\n", *head.length);
    if (head.chunked) text += "Transfer-Encoding: chunked\r\n";
    return text + (upgrades_ ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                             : "Connection: close\r\n\r\n");
  }

  Result<void> SendRequest() {
    BH_TRY(Push(RequestHead()));
    const bool chunked = exchange_.head().chunked;
    while (true) {
      BH_ASSIGN(const std::string piece, exchange_.ReadPiece());
      if (piece.empty()) break;
      std::string bytes = chunked ? "" : piece;
      if (chunked) egress::AppendChunk(bytes, piece);
      BH_TRY(Push(std::move(bytes)));
    }
    return chunked ? Push(std::string(egress::kLastChunk)) : Result<void>();
  }

  // Without those that reach beyond the preview's own origin.
  std::vector<egress::Field> ResponseFields() const {
    std::vector<egress::Field> fields;
    for (auto [name, value] : parser_.head().fields) {
      const std::string lower = topologies::LowerCase(name);
      if (IsOfOneHop(lower) || IsAmong(lower, {"clear-site-data", "alt-svc"})) continue;
      if (lower == "set-cookie" &&
          topologies::LowerCase(value).find("domain", value.find(';')) != std::string::npos) {
        continue;
      }
      const std::string own = Format("http://{}/", local_);
      if (lower == "location" && value.starts_with(own)) value.erase(0, own.size() - 1);
      fields.push_back({name, value});
    }
    return fields;
  }

  Result<void> SendResponse() {
    for (const egress::Field& field : ResponseFields())
      exchange_.AddHeader(field.name, field.value);
    BH_TRY(exchange_.Begin(parser_.head().status, parser_.head().length));
    while (true) {
      BH_ASSIGN(const std::string piece, parser_.ParseBody(input_));
      BH_TRY(exchange_.Write(piece));
      if (parser_.done()) return exchange_.End();
      BH_ASSIGN(const bool open, Fetch());
      if (open) continue;
      return parser_.End() ? exchange_.End() : Error{Code::kGone, "the response was cut short"};
    }
  }

  void PullForTunnel() {
    caller_.Start(control::DialRead{connection_}, [this](const Answered& answered) -> Result<void> {
      BH_ASSIGN(const auto read, answered.As<control::DialRead::Answer>());
      if (read.data.data.empty()) return Error{Code::kGone, "the agent's server closed the socket"};
      PullForTunnel();
      return exchange_.stream().Write(read.data.data);
    });
  }

  // Ends when either side does.
  Result<void> Tunnel() {
    std::string head = "HTTP/1.1 101 \r\nConnection: Upgrade\r\nUpgrade: websocket\r\n";
    for (const auto& [name, value] : ResponseFields()) head += Format("{}: {}\r\n", name, value);
    exchange_.NoteUpgrade();
    ClientStream& client = exchange_.stream();
    BH_TRY(client.Write(head + "\r\n" + input_));
    PullForTunnel();
    const Deadline expiry = DeadlineAfter(preview_.expires_at - Now());
    std::vector<char> space(64 * kKiB);
    while (caller_.CheckTime()) {
      const Result<size_t> count = client.ReadReady(space);
      if (!count) break;
      if (!(*count > 0 ? Push({space.data(), *count}) : caller_.Advance(expiry, client.fd())))
        break;
    }
    return {};
  }

  HttpExchange& exchange_;
  WebCaller& caller_;
  const Preview& preview_;
  std::string local_;
  bool upgrades_;
  egress::Parser parser_;
  std::string connection_;
  std::string input_;
};

}  // namespace

Result<MintPreview::Answer> Handle(RouteRequest& request, const MintPreview& wanted) {
  WebCaller& caller = request.caller;
  BH_TRY(caller.NeedToSee(wanted.agent));
  if (wanted.port == 0) return Error{Code::kInvalid, "give a `port` from 1 to 65535"};
  BH_ASSIGN(const auto checked, caller.Call(control::DialCheck{wanted.agent}));
  if (checked.on_host) BH_TRY(caller.NeedAdministrator());
  Preview preview{caller.session(), caller.created_at(), Now() + kPreviewTtl, wanted.agent,
                  wanted.port};
  if (caller.scope()) preview.expires_at = std::min(preview.expires_at, caller.scope()->expires_at);
  const Site& site = caller.site();
  // Behind a proxy that ends TLS, only that knows the scheme.
  const bool proxied = request.exchange.Header("x-forwarded-proto") == "https";
  const std::string port = Authority::Parse(request.exchange.Header("host").value())->port;
  return MintPreview::Answer{
      Format("{}://{}.{}{}{}{}{}", proxied ? "https" : site.settings.scheme(),
             preview.Label(site.signer), site.settings.preview_domain, port.empty() ? "" : ":",
             port, kEntrance, site.signer.Seal(kPreviewPurpose, wire::Encode(preview))),
      preview.expires_at};
}

Result<void> ServePreview(Site& site, HttpExchange& exchange, const Authority& host) {
  const std::string& target = exchange.head().target;
  const bool entering = target.starts_with(kEntrance);
  for (const std::string& token :
       entering ? std::vector{target.substr(kEntrance.size())} : exchange.Cookies(kPreviewCookie)) {
    const auto preview = site.signer.Open<Preview>(kPreviewPurpose, token);
    if (!preview || !host.host.starts_with(preview->Label(site.signer) + '.')) continue;
    if (entering) {
      exchange.AddHeader("Set-Cookie",
                         Format("{}={}; Path=/; HttpOnly; SameSite=Lax{}", kPreviewCookie, token,
                                site.settings.certificate ? "; Secure" : ""));
      exchange.AddHeader("Cache-Control", "no-store");
      exchange.AddHeader("Location", "/");
      return exchange.Respond(303, "", "");
    }
    const std::optional<std::string> origin = exchange.Header("origin");
    if (origin && !origin->ends_with("://" + exchange.Header("host").value())) {
      return Error{Code::kDenied, "a preview answers only its own pages"};
    }
    if (!target.starts_with('/')) return Error{Code::kInvalid, "the path must start with /"};
    BH_ASSIGN(const auto admitted, AdmitVisitor(site, preview->session));
    WebCaller caller(site, TokenScope{preview->session, preview->created_at, preview->expires_at},
                     preview->session);
    BH_TRY(caller.CheckSession());
    Result<void> passed = PreviewExchange(exchange, caller, *preview).Run();
    if (passed || exchange.status() != 0) return passed;
    return exchange.Refuse(502, "unavailable",
                           Format("{} gave no answer on port {}; is its server listening?",
                                  preview->agent, preview->port));
  }
  return exchange.Refuse(401, "unauthorized", "open this preview by its link, or get a new one");
}

}  // namespace bulkhead::web
