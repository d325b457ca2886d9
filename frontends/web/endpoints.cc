#include "frontends/web/endpoints.h"

#include <algorithm>
#include <tuple>

#include "base/format.h"
#include "frontends/web/relaying.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::web {
namespace {

constexpr std::string_view kTicketKey = "ticket";

// Fails unless the token may make the call, and takes the `ticket` that shows it out of the fields.
Result<void> CheckToken(const WebCaller& caller, const wire::SessionTokens& tokens,
                        PackedFields& fields) {
  BH_TRY(caller.Need(tokens));
  if (!tokens.need_ticket) return {};
  BH_ASSIGN(const auto id, fields.Take<wire::MessageId>("message"));
  BH_ASSIGN(const auto ticket, fields.Take<std::string>(kTicketKey));
  if (!id) return NoMessageGiven();
  fields.Add("message", *id);
  return caller.NeedTicket(id->ToString(), ticket);
}

// The operator may attach any artifact of the session, so a ref alone must not be enough.
Result<void> CheckAttachments(const WebCaller& caller, PackedFields& fields) {
  BH_ASSIGN(const auto given, fields.Take<std::vector<TicketedAttachment>>("artifacts"));
  if (!given) return {};
  for (const TicketedAttachment& attachment : *given) {
    BH_TRY(caller.NeedTicket(attachment.ref, attachment.ticket));
  }
  fields.Add("artifacts", std::vector<wire::Attachment>(given->begin(), given->end()));
  return {};
}

template <class Op>
Result<Op> ReadIfAllowed(const WebCaller& caller, PackedFields& fields) {
  BH_TRY(CheckToken(caller, Op::kOp.tokens, fields));
  if constexpr (requires(Op op) { op.artifacts.front().ref; }) {
    BH_TRY(CheckAttachments(caller, fields));
  }
  return fields.As<Op>();
}

template <class Op>
Result<void> CallOperation(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(Op op, ReadIfAllowed<Op>(call.caller, fields));
  if constexpr (requires { Handle(call, op); }) {
    return Handle(call, std::move(op));
  } else {
    constexpr wire::SessionTokens kTokens = Op::kOp.tokens;
    static_assert(Op::kOp.callers != CalledBy::kWeb, "the broker lacks it, so it needs a Handle");
    static_assert(!kTokens.allowed || kTokens.grant || kTokens.need_ticket,
                  "any token may call it, so it needs a Handle that limits what the token reaches");
    RelayWith(call, op, DeliverAsItIs(call));
    return {};
  }
}

template <class Op>
Result<void> ServeRoute(RouteRequest& request, PackedFields fields) {
  BH_ASSIGN(const Op op, ReadIfAllowed<Op>(request.caller, fields));
  if constexpr (std::is_same_v<decltype(Handle(request, op)), Result<void>>) {
    return Handle(request, op);
  } else {
    BH_ASSIGN(const auto answer, Handle(request, op));
    return request.exchange.RespondJson(Op::kOp.route.status, PackedFields::Of(answer).Json());
  }
}

ApiEndpoint EndpointOf(wire::OperationSchema schema) {
  ApiEndpoint endpoint{std::move(schema)};
  const std::string_view path = endpoint.op.route.path;
  if (!path.starts_with('/')) endpoint.path = "/v1/sessions/{session}";
  if (!path.starts_with('/') && !path.empty()) endpoint.path += '/';
  endpoint.path += path;
  endpoint.segments = Target::Parse(endpoint.path)->path;
  if (endpoint.op.tokens.need_ticket) {
    endpoint.request.parts.push_back({.note = {kTicketKey, kTicketText}, .optional = true});
  }
  return endpoint;
}

std::vector<ApiEndpoint> MakeEndpoints() {
  std::vector<ApiEndpoint> endpoints;
  wire::ForEachOperation<AllOperations>([&]<class Op> {
    if constexpr (Op::kOp.route.method != HttpMethod::kNone) {
      ApiEndpoint& endpoint = endpoints.emplace_back(EndpointOf(wire::OperationSchema::Of<Op>()));
      if constexpr (requires(RouteRequest & request, const Op& op) { Handle(request, op); }) {
        endpoint.serve = ServeRoute<Op>;
      } else {
        endpoint.call = CallOperation<Op>;
      }
    }
  });
  std::sort(endpoints.begin(), endpoints.end(), [](const ApiEndpoint& a, const ApiEndpoint& b) {
    return std::tie(a.path, a.op.route.method) < std::tie(b.path, b.op.route.method);
  });
  return endpoints;
}

}  // namespace

FieldPlace ApiEndpoint::PlaceOf(const wire::Schema& field) const {
  if (path.find(Format("{{{}}}", field.note.key)) != std::string::npos) return FieldPlace::kPath;
  if (!field.note.in_routes) return FieldPlace::kUnlisted;
  const bool is_posted = op.route.method == HttpMethod::kPost && field.note.key != kTicketKey;
  return is_posted ? FieldPlace::kBody : FieldPlace::kQuery;
}

const std::vector<ApiEndpoint>& Endpoints() {
  static const std::vector<ApiEndpoint> endpoints = MakeEndpoints();
  return endpoints;
}

Result<const ApiEndpoint*> FindSocketOperation(std::string_view name) {
  std::vector<std::string> names;
  for (const ApiEndpoint& endpoint : Endpoints()) {
    if (endpoint.call == nullptr) continue;
    if (endpoint.op.name == name) return &endpoint;
    names.emplace_back(endpoint.op.name);
  }
  return wire::UnknownOp(name, names);
}

}  // namespace bulkhead::web
