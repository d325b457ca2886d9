#pragma once

// Counts the tokens of one POST to a model's API, as docs/reference/metering.md describes.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "broker/egress/http.h"
#include "broker/egress/json_scanner.h"
#include "topologies/model.h"

namespace bulkhead::egress {

// What a request's path says of it.
enum class ModelCall {
  kOther,
  kGeneration,
  kCompletion,  // A generation whose stream tells its usage only if it is asked to.
};

// A completion's body grows by this, or by as many spaces, so its length is known beforehand.
inline constexpr std::string_view kAskForUsage = R"(,"stream_options":{"include_usage":true})";

class TokenMeter {
 public:
  // `charge` is given each increase.
  TokenMeter(topologies::Meter api, ModelCall call, std::function<void(uint64_t)> charge);

  // Each takes the next piece of a body, and gives what to pass on.
  Result<std::string> PassRequest(std::string_view piece, bool last);
  std::string PassAnswer(std::string_view piece, bool last);

  // Whether the answer may come out shorter than it went in.
  bool edits_answer() const { return added_usage_; }

  // The origin has the whole request, or has turned it down.
  void SetOwing(bool owing) { owing_ = owing; }
  // Charges an estimate if it is owing and no answer has told the usage. It may be repeated.
  void Settle();

 private:
  enum class Form { kUnknown, kJson, kEvents };

  // The server-sent event that is being read.
  struct StreamEvent {
    std::string held;
    bool oversized = false;  // So it is passed on as it comes.
    bool has_usage = false;
    bool has_choices = false;
  };

  Result<void> NoteRequest(const JsonScanner::Value& value);
  void ScanAnswer(char byte);
  void NoteUsage(std::string_view name, std::string_view text);
  void PassEventByte(char byte, std::string& out);
  void ChargeUpTo(uint64_t total);

  topologies::Meter api_;
  ModelCall call_;
  std::function<void(uint64_t)> charge_;

  JsonScanner request_;
  uint64_t request_bytes_ = 0;
  bool streams_ = false;
  bool asks_for_usage_ = false;
  bool grown_ = false;
  bool added_usage_ = false;

  JsonScanner answer_;
  Form form_ = Form::kUnknown;
  StreamEvent event_;
  std::string line_;  // The start of the event's current line.
  uint64_t text_bytes_ = 0;

  // Counts in a stream are running totals.
  uint64_t input_ = 0;
  uint64_t cache_written_ = 0;
  uint64_t cache_read_ = 0;
  uint64_t output_ = 0;
  uint64_t total_ = 0;
  uint64_t iterations_ = 0;  // The sum of the list in Anthropic's `usage` that is being read.
  uint64_t charged_ = 0;
  bool told_ = false;  // The usage of the whole answer.
  bool owing_ = false;
};

// Which requests a service with a `meter` passes: those whose tokens it can count, those that are
// free, and those in its `paths`.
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
