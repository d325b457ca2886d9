#pragma once

// The operations for which the server does more than pass a call on to the broker. Each is called
// once the token has passed the check that the operation declares, with its fields decoded.

#include <functional>
#include <optional>

#include "frontends/web/caller.h"
#include "frontends/web/exchange.h"
#include "protocol/web/operations.h"

namespace bulkhead::web {

// One answer to an operation.
struct OperationResult {
  static OperationResult Failed(const Error& error) {
    return {.error = PackedFields::Of(wire::Failure::Of(error)), .code = error.code};
  }

  PackedFields fields;
  std::optional<bool> more;           // In a series of answers: whether another will come.
  std::optional<PackedFields> error;  // In place of the rest.
  Code code = Code::kFailed;          // Of `error`.
};

// One call of an operation that is served both by a route and on the WebSocket.
struct OperationCall {
  WebCaller& caller;
  // Returns once the client's socket has taken it, so a page is read only when the last has left.
  std::function<Result<void>(const OperationResult&)> answer;
  // On a socket: whether a series that follows is to go on. A route answers once.
  std::function<bool()> repeats;
};

// An error is the answer. Otherwise the handler has answered, or will in a WebCaller::Advance.
// sessions.cc
Result<void> Handle(const OperationCall& call, const ShowSession& show);
// messages.cc
Result<void> Handle(const OperationCall& call, SendMessage send);
Result<void> Handle(const OperationCall& call, AskMessage ask);
Result<void> Handle(const OperationCall& call, const ReceiveMessages& receive);
Result<void> Handle(const OperationCall& call, const AckMessage& ack);
Result<void> Handle(const OperationCall& call, const AwaitReply& await);
Result<void> Handle(const OperationCall& call, const wire::Status& status);
// following.cc
Result<void> Handle(const OperationCall& call, const control::Events& events);
Result<void> Handle(const OperationCall& call, control::Logs logs);
Result<void> Handle(const OperationCall& call, const ReadStream& stream);

// One request to a route that the WebSocket does not have.
struct RouteRequest {
  HttpExchange& exchange;
  WebCaller& caller;
};

// A value is sent as JSON, and a handler that gives none has written the response. PackedFields are
// the broker's own answer. An error is the response, unless one has begun.
// sessions.cc
Result<ListTopologies::Answer> Handle(RouteRequest& request, const ListTopologies& list);
Result<PackedFields> Handle(RouteRequest& request, const ListSessions& list);
Result<PackedFields> Handle(RouteRequest& request, const CreateSession& start);
Result<PackedFields> Handle(RouteRequest& request, const ShowBudgets& show);
Result<MintToken::Answer> Handle(RouteRequest& request, const MintToken& mint);
// transfers.cc
Result<UploadArtifact::Answer> Handle(RouteRequest& request, const UploadArtifact& upload);
Result<void> Handle(RouteRequest& request, const DownloadArtifact& wanted);
Result<void> Handle(RouteRequest& request, const ListArtifact& wanted);
// sandbox_routes.cc
Result<ExecToEnd::Answer> Handle(RouteRequest& request, const ExecToEnd& wanted);
Result<ListFiles::Answer> Handle(RouteRequest& request, const ListFiles& place);
Result<void> Handle(RouteRequest& request, const DownloadFile& place);
// monitoring.cc
Result<ReportHealth::Answer> Handle(RouteRequest& request, const ReportHealth& report);
Result<void> Handle(RouteRequest& request, const ReportMetrics& report);
// socket.cc
Result<void> Handle(RouteRequest& request, const OpenSocket& open);
// previews.cc
Result<MintPreview::Answer> Handle(RouteRequest& request, const MintPreview& wanted);
// openapi.cc
Result<void> Handle(RouteRequest& request, const DescribeApi& describe);

// The broker's call for that command, if the caller sees its agent (sandbox_routes.cc).
Result<control::Exec> PrepareExec(const WebCaller& caller, const ExecRequest& request);

// These two are outside the API: any request to a subdomain of the preview domain (previews.cc),
// and a file of the dashboard (pages.cc).
Result<void> ServePreview(Site& site, HttpExchange& exchange, const Authority& host);
Result<void> SendPage(HttpExchange& exchange, const Target& target);

}  // namespace bulkhead::web
