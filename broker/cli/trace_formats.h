#pragma once

// The journal in the forms that other programs read.

#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::cli {

// Each call gives whole lines, or nothing.
class TraceFormat {
 public:
  virtual ~TraceFormat() = default;

  virtual Result<std::string> Add(std::string_view packed_event) = 0;
  virtual std::string Finish() { return ""; }
};

// One ExportTraceServiceRequest in OTLP's JSON encoding, with a span for each message.
std::unique_ptr<TraceFormat> OtlpFormat(std::string session);

// A sequence diagram.
std::unique_ptr<TraceFormat> MermaidFormat();

}  // namespace bulkhead::cli
