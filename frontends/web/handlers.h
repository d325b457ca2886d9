#pragma once

// The routes that are more than an operation.

#include "frontends/web/caller.h"
#include "frontends/web/exchange.h"

namespace bulkhead::web {

struct Request {
  Exchange& exchange;
  Caller& caller;
  Fields fields;  // From its path, its query and, if that is JSON, its body.
};

// An error is the response, unless one has begun.
using Handler = Result<void> (*)(Request& request);

// sessions.cc
Result<void> ListTopologies(Request& request);
Result<void> ListSessions(Request& request);
Result<void> StartSession(Request& request);
Result<void> MintToken(Request& request);

// transfers.cc
Result<void> UploadArtifact(Request& request);
Result<void> DownloadArtifact(Request& request);
Result<void> ListArtifact(Request& request);

// inside.cc
Result<void> RunCommand(Request& request);
Result<void> ListFiles(Request& request);
Result<void> DownloadFile(Request& request);

// monitoring.cc
Result<void> ReportHealth(Request& request);
Result<void> ReportMetrics(Request& request);

// socket.cc
Result<void> ServeSocket(Request& request);

// previews.cc
Result<void> MintPreview(Request& request);
// For any request to a subdomain of the preview domain.
Result<void> ServePreview(Site& site, Exchange& exchange, const Authority& host);

// pages.cc
Result<void> SendApiDescription(Request& request);
// A file of the dashboard.
Result<void> SendPage(Exchange& exchange, const Target& target);

}  // namespace bulkhead::web
