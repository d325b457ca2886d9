#pragma once

// The formats in which `bulkhead trace` writes the journal for other programs.

#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/units.h"

namespace bulkhead::cli {

// Each call gives whole lines, or nothing.
class TraceFormat {
 public:
  virtual ~TraceFormat() = default;

  virtual Result<std::string> Add(std::string_view packed_event) = 0;
  virtual std::string Finish() { return ""; }
};

// ExportTraceServiceRequests in OTLP's JSON encoding, one a line, with a span for each message. By
// default a line is no longer than the OpenTelemetry Collector takes over HTTP.
std::unique_ptr<TraceFormat> OtlpFormat(std::string session, size_t longest_line = 20 * kMiB);

// A sequence diagram.
std::unique_ptr<TraceFormat> MermaidFormat();

}  // namespace bulkhead::cli
