#include "broker/egress/mask.h"
#include "broker/egress/provider_tools.h"
#include "broker/egress/rewrite.h"
#include "tests/fuzz/targets.h"
#include "topologies/endpoints.h"

namespace bulkhead::fuzz {
namespace {

using egress::Parser;

// An origin must read what is passed on as one head, with the framing that the broker saw.
void CheckPassedOn(std::string head, Parser::Kind kind, const egress::Head& seen) {
  if (head.size() > egress::kLargestHead / 2) return;
  Parser again(kind);
  const Result<bool> whole = again.ParseHead(head);
  BH_CHECK(whole && *whole && head.empty());
  BH_CHECK(kind != Parser::Kind::kRequest || again.head().chunked == seen.chunked);
}

void CheckRequest(const egress::Head& head) {
  static const topologies::Service kService = [] {
    topologies::Service service{.name = "model"};
    service.url = *topologies::ParseUrl("https://model.example/v1");
    service.meter = topologies::Meter::kOpenai;
    return service;
  }();
  if (const auto route = egress::RouteThroughProxy(head); route && !route->tunnel) {
    CheckPassedOn(route->head, Parser::Kind::kRequest, head);
  }
  if (const auto route = egress::RouteToUrl(head, kService, {})) {
    BH_CHECK(route->endpoint.host == "model.example" && route->tls);
    BH_CHECK(route->head.substr(route->head.find(' ')).starts_with(" /v1"));
    CheckPassedOn(route->head, Parser::Kind::kRequest, head);
  }
}

}  // namespace

// A request from a sandbox, or an origin's response, through the parser, the rules and the meter.
void Proxy(std::string_view input) {
  const bool is_request = !input.starts_with("HTTP/");
  Parser parser(is_request ? Parser::Kind::kRequest : Parser::Kind::kResponse);
  egress::TokenMeter meter(
      input.size() % 2 == 0 ? topologies::Meter::kOpenai : topologies::Meter::kAnthropic,
      egress::ModelCall::kCompletion, [](uint64_t /*tokens*/) {});
  if (!is_request) BH_CHECK(meter.PassRequest(R"({"stream":true})", true).ok());
  egress::ProviderToolCheck tools("model", input.size() % 3 == 0);
  egress::WebSocketMask frames({"made-up-key"});
  std::string unread;
  bool has_head = false;
  for (const std::string_view piece : InPieces(input, 4 * PieceSizeFor(input))) {
    unread += piece;
    if (!has_head) {
      const Result<bool> whole = parser.ParseHead(unread);
      if (!whole) return;
      has_head = *whole;
      if (!has_head) continue;
      if (is_request) CheckRequest(parser.head());
    }
    const Result<std::string> body = parser.ParseBody(unread);
    if (!body || (is_request && !meter.PassRequest(*body, parser.done()))) return;
    if (is_request && !tools.Check(*body)) return;
    if (!is_request) frames.Apply(meter.PassAnswer(*body, parser.done()));
    if (parser.done()) break;
  }
  meter.SetOwing(true);
  meter.Settle();
}

}  // namespace bulkhead::fuzz
