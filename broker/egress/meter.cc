#include "broker/egress/meter.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace bulkhead::egress {
namespace {

constexpr uint64_t kBytesInToken = 4;
constexpr uint64_t kMostTokens = uint64_t{1} << 40;  // In one count, so that sums cannot wrap.
constexpr size_t kLargestHeldEvent = 16 * 1024;
constexpr std::string_view kDataField = "data:";

// Where the three APIs put what the model writes.
constexpr std::array<std::string_view, 9> kTextKeys = {
    "text",      "content", "delta",     "thinking",         "partial_json",
    "arguments", "refusal", "reasoning", "reasoning_content"};

constexpr std::array<std::string_view, 4> kIterationCounts = {
    "iterations..input_tokens", "iterations..cache_creation_input_tokens",
    "iterations..cache_read_input_tokens", "iterations..output_tokens"};

uint64_t TokensIn(uint64_t bytes) { return (bytes + kBytesInToken - 1) / kBytesInToken; }

}  // namespace

TokenMeter::TokenMeter(topologies::Meter api, ModelCall call, std::function<void(uint64_t)> charge)
    : api_(api), call_(call), charge_(std::move(charge)) {}

Result<std::string> TokenMeter::PassRequest(std::string_view piece, bool last) {
  request_bytes_ += piece.size();
  if (call_ != ModelCall::kCompletion && api_ != topologies::Meter::kOpenai)
    return std::string(piece);
  if (call_ == ModelCall::kOther) return std::string(piece);
  std::string out;
  const auto grow = [&](bool ask) {
    if (call_ != ModelCall::kCompletion || std::exchange(grown_, true)) return;
    added_usage_ = ask;
    out += ask ? std::string(kAskForUsage) : std::string(kAskForUsage.size(), ' ');
  };
  for (const char byte : piece) {
    const bool closes = request_.WouldClose(byte);
    if (const JsonScanner::Value* value = request_.Feed(byte)) BH_TRY(NoteRequest(*value));
    if (closes) grow(streams_ && !asks_for_usage_);
    out += byte;
  }
  if (last) grow(false);
  return out;
}

// Of repeated keys, servers take the last.
Result<void> TokenMeter::NoteRequest(const JsonScanner::Value& value) {
  if (value.path == "stream") streams_ = value.text == "true";
  if (value.path == "stream_options") asks_for_usage_ = false;
  if (value.path == "stream_options.include_usage") asks_for_usage_ = value.text == "true";
  if (value.path == "background" && value.text != "false" && value.text != "null") {
    return Error{Code::kDenied, "tokens used in the background cannot be metered; leave it out"};
  }
  return {};
}

std::string TokenMeter::PassAnswer(std::string_view piece, bool last) {
  std::string out;
  for (const char byte : piece) {
    if (form_ == Form::kUnknown && byte > ' ') {
      form_ = byte == '{' || byte == '[' ? Form::kJson : Form::kEvents;
    }
    if (form_ == Form::kEvents) {
      PassEventByte(byte, out);
    } else {
      ScanAnswer(byte);
      out += byte;
    }
  }
  if (last) out += std::exchange(event_.held, {});
  // Each of Gemini's events may have a running total, and none says that it is the last.
  if (last && api_ == topologies::Meter::kGemini && input_ + total_ > 0) told_ = true;
  ChargeUpTo(std::max(total_, input_ + cache_written_ + cache_read_ + output_));
  return out;
}

// A client that did not ask for the usage may fail on its event, which has no choices.
void TokenMeter::PassEventByte(char byte, std::string& out) {
  (added_usage_ && !event_.oversized ? event_.held : out) += byte;
  if (event_.held.size() > kLargestHeldEvent) {
    event_.oversized = true;
    out += std::exchange(event_.held, {});
  }
  if (byte == '\n') {
    if (line_.empty()) {
      if (!event_.has_usage || event_.has_choices) out += event_.held;
      event_ = {};
      answer_ = {};
    }
    line_.clear();
  } else if (line_ == kDataField) {
    ScanAnswer(byte);
  } else if (byte != '\r' && line_.size() < kDataField.size()) {
    line_ += byte;
  }
}

void TokenMeter::ScanAnswer(char byte) {
  const JsonScanner::Value* value = answer_.Feed(byte);
  if (value == nullptr) return;
  if (std::ranges::find(kTextKeys, value->key) != kTextKeys.end()) text_bytes_ += value->size;
  if (value->path == "choices.") event_.has_choices = true;
  // Without alt=sse, Gemini's stream is a list.
  for (const std::string_view usage : {"usageMetadata.", ".usageMetadata."}) {
    if (!value->path.starts_with(usage)) continue;
    NoteUsage(std::string_view(value->path).substr(usage.size()), value->text);
  }
  for (const std::string_view usage : {"usage.", "response.usage.", "message.usage."}) {
    if (!value->path.starts_with(usage)) continue;
    event_.has_usage = true;
    NoteUsage(std::string_view(value->path).substr(usage.size()), value->text);
    // Anthropic's stream opens with a `message` whose output is yet to come.
    if (!usage.starts_with("message") && input_ + output_ + total_ > 0) told_ = true;
  }
}

// The input of OpenAI and Gemini includes what was cached, and Anthropic's does not.
void TokenMeter::NoteUsage(std::string_view name, std::string_view text) {
  uint64_t count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  const auto raise = [&](uint64_t& known) {
    known = std::max(known, std::min(count, kMostTokens));
  };
  if (name == "input_tokens" || name == "prompt_tokens" || name == "promptTokenCount") {
    raise(input_);
  }
  if (name == "output_tokens" || name == "completion_tokens" || name == "candidatesTokenCount") {
    raise(output_);
  }
  if (name == "total_tokens" || name == "totalTokenCount") raise(total_);
  if (api_ != topologies::Meter::kAnthropic) return;
  if (name == "cache_creation_input_tokens") raise(cache_written_);
  if (name == "cache_read_input_tokens") raise(cache_read_);
  // The counts above leave out compactions and advisors, and `iterations` has everything.
  if (name == "iterations") iterations_ = 0;
  if (std::ranges::find(kIterationCounts, name) != kIterationCounts.end()) {
    iterations_ = std::min(iterations_ + std::min(count, kMostTokens), kMostTokens);
    total_ = std::max(total_, iterations_);
  }
}

void TokenMeter::Settle() {
  if (!owing_ || told_ || (call_ == ModelCall::kOther && form_ != Form::kEvents)) return;
  const uint64_t input = input_ + cache_written_ + cache_read_;
  ChargeUpTo((input > 0 ? input : TokensIn(request_bytes_)) +
             std::max(output_, TokensIn(text_bytes_)));
}

void TokenMeter::ChargeUpTo(uint64_t total) {
  if (total > charged_) charge_(total - std::exchange(charged_, total));
}

}  // namespace bulkhead::egress
