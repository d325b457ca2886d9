#pragma once

// The routes that are more than an operation.

#include "frontends/web/caller.h"
#include "frontends/web/exchange.h"

namespace bulkhead::web {

struct RouteRequest {
  HttpExchange& exchange;
  WebCaller& caller;
  PackedFields fields;  // From its path, its query and, if that is JSON, its body.
};

// An error is the response, unless one has begun.
using RouteHandler = Result<void> (*)(RouteRequest& request);

// sessions.cc
Result<void> ListTopologies(RouteRequest& request);
Result<void> ListSessions(RouteRequest& request);
Result<void> StartSession(RouteRequest& request);
Result<void> MintToken(RouteRequest& request);

// transfers.cc
Result<void> UploadArtifact(RouteRequest& request);
Result<void> DownloadArtifact(RouteRequest& request);
Result<void> ListArtifact(RouteRequest& request);

// sandbox_routes.cc
Result<void> RunCommand(RouteRequest& request);
Result<void> ListFiles(RouteRequest& request);
Result<void> DownloadFile(RouteRequest& request);

// monitoring.cc
Result<void> ReportHealth(RouteRequest& request);
Result<void> ReportMetrics(RouteRequest& request);

// socket.cc
Result<void> ServeSocket(RouteRequest& request);

// previews.cc
Result<void> MintPreview(RouteRequest& request);
// For any request to a subdomain of the preview domain.
Result<void> ServePreview(Site& site, HttpExchange& exchange, const Authority& host);

// pages.cc
Result<void> SendApiDescription(RouteRequest& request);
// A file of the dashboard.
Result<void> SendPage(HttpExchange& exchange, const Target& target);

}  // namespace bulkhead::web
