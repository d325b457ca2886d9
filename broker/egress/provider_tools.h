#pragma once

// Reads the JSON body of one request to a model's API, and refuses tools and URLs by which the
// provider would reach the web for the agent. docs/reference/metering.md lists them.

#include <string>
#include <string_view>

#include "base/result.h"
#include "broker/egress/json_scanner.h"

namespace bulkhead::egress {

class ProviderToolCheck {
 public:
  // `service` is its name. In Gemini's own format a tool is a key, and in the others it has a
  // `type`.
  ProviderToolCheck(std::string service, bool is_gemini_format)
      : service_(std::move(service)), is_gemini_format_(is_gemini_format) {}

  // Takes the next piece. One that fails must not be passed on, so the origin never has the whole.
  Result<void> Check(std::string_view piece);

 private:
  Result<void> CheckValue(const JsonScanner::Value& value) const;
  Error Refuse(std::string_view what) const;

  std::string service_;
  bool is_gemini_format_;
  JsonScanner scanner_;
};

}  // namespace bulkhead::egress
