#include "broker/egress/meter.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "broker/egress/http.h"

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

using topologies::Meter;

struct KnownCall {
  std::optional<Meter> api;  // Empty for one that all three providers serve.
  std::string_view method;
  const char* path;  // In lower case, after the version. A * stands for a part of one segment.
  ModelCall kind;    // kOther is free.
};

constexpr auto kKnownCalls = std::to_array<KnownCall>({
    {{}, "GET", "/models", ModelCall::kOther},
    {{}, "GET", "/models/*", ModelCall::kOther},
    {{}, "GET", "/models/*/*", ModelCall::kOther},
    {{}, "POST", "/chat/completions", ModelCall::kCompletion},
    {{}, "POST", "/embeddings", ModelCall::kGeneration},

    {Meter::kAnthropic, "POST", "/messages", ModelCall::kGeneration},
    {Meter::kAnthropic, "POST", "/messages/count_tokens", ModelCall::kOther},

    {Meter::kOpenai, "POST", "/completions", ModelCall::kCompletion},
    {Meter::kOpenai, "POST", "/decisions", ModelCall::kGeneration},
    {Meter::kOpenai, "POST", "/responses", ModelCall::kGeneration},
    {Meter::kOpenai, "POST", "/responses/compact", ModelCall::kGeneration},
    {Meter::kOpenai, "POST", "/responses/input_tokens", ModelCall::kOther},
    {Meter::kOpenai, "GET", "/responses/*", ModelCall::kOther},
    {Meter::kOpenai, "GET", "/responses/*/input_items", ModelCall::kOther},
    {Meter::kOpenai, "DELETE", "/responses/*", ModelCall::kOther},
    {Meter::kOpenai, "POST", "/moderations", ModelCall::kOther},

    {Meter::kGemini, "POST", "/*models/*:generatecontent", ModelCall::kGeneration},
    {Meter::kGemini, "POST", "/*models/*:streamgeneratecontent", ModelCall::kGeneration},
    {Meter::kGemini, "POST", "/models/*:embedcontent", ModelCall::kGeneration},
    {Meter::kGemini, "POST", "/models/*:batchembedcontents", ModelCall::kGeneration},
    {Meter::kGemini, "POST", "/models/*:counttokens", ModelCall::kOther},
    {Meter::kGemini, "POST", "/models/*:computetokens", ModelCall::kOther},
});

// What providers, clouds and gateways put before those paths.
constexpr auto kPathPrefixes =
    std::to_array<const char*>({"/v[0-9]*", "/api", "/anthropic", "/openai", "/deployments/*",
                                "/projects/*", "/locations/*", "/publishers/*"});

bool MatchesSegments(const char* pattern, const std::string& path) {
  return fnmatch(pattern, path.c_str(), FNM_PATHNAME) == 0;
}

std::string WithoutPrefixes(std::string path) {
  const auto is_prefix = [&](size_t end) {
    return end != path.npos && std::ranges::any_of(kPathPrefixes, [&](const char* prefix) {
             return MatchesSegments(prefix, path.substr(0, end));
           });
  };
  while (true) {
    const size_t first = path.find('/', 1);
    const size_t end = first == path.npos || is_prefix(first) ? first : path.find('/', first + 1);
    if (!is_prefix(end)) return path;
    path.erase(0, end);
  }
}

// The service's url may hold any part of the call's own path, after a prefix of any form.
const KnownCall* FindCall(Meter api, std::string_view method, const std::string& path,
                          size_t root_size) {
  for (size_t start = 0; start <= root_size; start = path.find('/', start + 1)) {
    const std::string rest = WithoutPrefixes(path.substr(start));
    for (const KnownCall& call : kKnownCalls) {
      if (call.api.value_or(api) == api && call.method == method &&
          MatchesSegments(call.path, rest)) {
        return &call;
      }
    }
  }
  return nullptr;
}

bool IsInPaths(const topologies::Service& service, const std::string& below_root) {
  return std::ranges::any_of(service.paths, [&](std::string pattern) {
    if (pattern.ends_with('/')) pattern.pop_back();
    return fnmatch(pattern.c_str(), below_root.c_str(), FNM_CASEFOLD) == 0;
  });
}

// Whether every server reads the decoded `path` as the segments that it seems to have.
bool IsUnambiguous(const std::string& path) {
  constexpr size_t kLongestPath = 1024;  // Bounds the time that matching takes.
  const auto is_odd = [](unsigned char letter) {
    return letter <= ' ' || std::string_view("\\;?#").find(letter) != std::string_view::npos;
  };
  return path.size() <= kLongestPath && std::ranges::none_of(path, is_odd) && !HasDotDot(path) &&
         path.find("//") == path.npos;
}

// Some parameters, most of them Google's, change the method, or leave the usage out of the answer.
std::optional<std::string> FindHidingParameter(std::string_view query) {
  const std::string decoded = LowerCase(FullyDecoded(query));
  for (size_t start = 0; start < decoded.size();) {
    const size_t end = std::min(decoded.find_first_of("&;", start), decoded.size());
    const std::string item = decoded.substr(start, end - start);
    std::string name = item.substr(0, item.find('='));
    const bool hides =
        name == "alt" || name == "$alt"
            ? !item.ends_with("alt=sse") && !item.ends_with("alt=json")
            : name.starts_with('$') || name == "fields" || name == "callback" || name == "_method";
    if (hides) return name;
    start = end + 1;
  }
  return std::nullopt;
}

// Classifies a POST that only `paths` allows, such as a gateway's own spelling of a known call.
ModelCall GuessKind(const std::string& path) {
  if (path.ends_with("/completions")) return ModelCall::kCompletion;
  const bool generates = path.ends_with("/responses") || path.ends_with("generatecontent") ||
                         path.ends_with("/v1/messages");
  return generates ? ModelCall::kGeneration : ModelCall::kOther;
}

bool DeclaresOtherThanJson(const Head& request) {
  const std::vector<std::string> types = request.Items("content-type");
  return !types.empty() && types[0].find("json") == std::string::npos;
}

Error Uncountable(const topologies::Service& service, std::string_view what) {
  return Fail(Code::kDenied, "the service {} has a meter, which cannot count {}", service.name,
              what);
}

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

Result<MeteredCall> ClassifyCall(const Head& request, const topologies::Service& service) {
  constexpr uint64_t kLongestBody = uint64_t{1} << 40;  // So that adding to it cannot wrap.
  if (request.length > kLongestBody) return Error{Code::kInvalid, "the body is too long"};
  if (request.Items("upgrade") == std::vector<std::string>{"websocket"}) {
    return Uncountable(service, "a WebSocket; use plain HTTP");
  }
  const std::string_view target = request.target;
  const size_t query = std::min(target.find('?'), target.size());
  const std::string& root = service.url->path;
  std::string below = LowerCase(FullyDecoded(target.substr(0, query).substr(root.size())));
  if (below.ends_with('/')) below.pop_back();
  if (!IsUnambiguous(below)) return Uncountable(service, "a path that servers read differently");

  const std::string path = LowerCase(root) + below;
  const KnownCall* known = FindCall(*service.meter, request.method, path, root.size());
  const bool has_body = request.chunked || request.length > 0;
  // Clients warm up a connection with HEAD.
  if (known == nullptr && !IsInPaths(service, below) && (request.method != "HEAD" || has_body)) {
    return Uncountable(service,
                       "this method and path; if the agent may use them all the same, "
                       "add the path to the service's `paths`");
  }
  ModelCall kind = known != nullptr ? known->kind : GuessKind(path);
  if (kind == ModelCall::kCompletion && (!has_body || !service.stream_options)) {
    kind = ModelCall::kGeneration;
  }
  const bool is_strict = known != nullptr || kind != ModelCall::kOther;
  if (const auto name = FindHidingParameter(target.substr(std::min(query + 1, target.size())));
      name && is_strict) {
    return Uncountable(service, Format("a call with `{}` in its query", Excerpt(*name, 20)));
  }

  MeteredCall call{
      .has_json = has_body && (is_strict || !DeclaresOtherThanJson(request)),
      .is_gemini_format = service.meter == Meter::kGemini && path.find(':') != path.npos};
  if (LowerCase(request.method) == "post") call.counted = kind;
  if (!call.has_json) return call;
  const Coding coding = CodingOf(request);
  if (coding == Coding::kUnknown) {
    return Uncountable(service, "a request in this Content-Encoding; send it plain, or in gzip");
  }
  call.is_compressed = coding == Coding::kZlib;
  return call;
}

}  // namespace bulkhead::egress
