#pragma once

// Which requests a service with a `meter` passes: those whose tokens it can count, those that are
// free, and those in its `paths`.

#include <optional>

#include "base/result.h"
#include "broker/egress/http.h"
#include "broker/egress/meter.h"

namespace bulkhead::egress {

struct MeteredCall {
  std::optional<ModelCall> counted;  // Set for a POST.
  // It has a body, which is not one that `paths` lets through as a file or a form.
  bool has_json = false;
  bool is_gemini_format = false;
  bool is_compressed = false;  // Its JSON is, with gzip or deflate.
};

// The request's target must be under the service's url.
Result<MeteredCall> ClassifyCall(const Head& request, const topologies::Service& service);

}  // namespace bulkhead::egress
