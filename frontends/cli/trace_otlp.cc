#include <map>
#include <utility>
#include <vector>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/version.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/trace_formats.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

// The messages of opentelemetry-proto, as its JSON encoding names their fields. Ids are in hex,
// 64-bit numbers are strings, and enums are numbers.
// NOLINTBEGIN(readability-identifier-naming)
namespace otlp {

constexpr uint32_t kServer = 2;
constexpr uint32_t kConsumer = 5;
constexpr uint32_t kError = 2;

struct AnyValue {
  std::string stringValue;

  BH_FIELDS(stringValue)
};

struct KeyValue {
  std::string key;
  AnyValue value;

  BH_FIELDS(key, value)
};

struct SpanEvent {
  std::string timeUnixNano;
  std::string name;
  std::vector<KeyValue> attributes;

  BH_FIELDS(timeUnixNano, name, attributes)
};

struct SpanStatus {
  std::optional<uint32_t> code;
  std::optional<std::string> message;

  BH_FIELDS(code, message)
};

struct Span {
  std::string traceId;
  std::string spanId;
  std::optional<std::string> parentSpanId;
  std::string name;
  uint32_t kind = kConsumer;
  std::string startTimeUnixNano;
  std::string endTimeUnixNano;
  std::vector<KeyValue> attributes;
  std::vector<SpanEvent> events;
  SpanStatus status;

  BH_FIELDS(traceId, spanId, parentSpanId, name, kind, startTimeUnixNano, endTimeUnixNano,
            attributes, events, status)
};

struct SpanScope {
  std::string name;
  std::string version;

  BH_FIELDS(name, version)
};

struct ScopeSpans {
  SpanScope scope;
  std::vector<Span> spans;

  BH_FIELDS(scope, spans)
};

struct Resource {
  std::vector<KeyValue> attributes;

  BH_FIELDS(attributes)
};

struct ResourceSpans {
  Resource resource;
  std::vector<ScopeSpans> scopeSpans;

  BH_FIELDS(resource, scopeSpans)
};

struct OtlpRequest {
  std::vector<ResourceSpans> resourceSpans;

  BH_FIELDS(resourceSpans)
};

KeyValue Attribute(std::string key, std::string_view text) {
  return {std::move(key), {Printable(text)}};
}

std::string Time(Instant at) { return Format("{}000000", at.time_since_epoch().count()); }

}  // namespace otlp
// NOLINTEND(readability-identifier-naming)

class OtlpExport : public TraceFormat {
 public:
  OtlpExport(std::string session, size_t longest_line)
      : session_(std::move(session)), longest_line_(longest_line) {}

  Result<std::string> Add(std::string_view packed) override {
    BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(packed));
    const std::string_view event = header.event;
    now_ = std::max(now_, header.at);  // The clock may have been set back.
    if (event == core::Sent::kEvent) {
      BH_ASSIGN(const auto sent, wire::Decode<core::Sent>(packed));
      Begin(sent);
    } else if (event == core::Delivered::kEvent) {
      BH_ASSIGN(const auto delivered, wire::Decode<core::Delivered>(packed));
      if (delivered.copy_of) BeginCopy(delivered, *delivered.copy_of);
      Mark(delivered.id, event, {otlp::Attribute("bulkhead.to", delivered.to)});
    } else if (event == core::Returned::kEvent) {
      BH_ASSIGN(const auto returned, wire::Decode<core::Returned>(packed));
      Mark(returned.id, event, {otlp::Attribute("bulkhead.error", Excerpt(returned.error, 1000))});
    } else if (IsSettling(event)) {
      BH_ASSIGN(const auto settled, wire::Decode<core::Settled>(packed));
      End(event, settled);
    }
    return std::string();
  }

  std::string Finish() override {
    std::map<std::string, std::vector<otlp::Span>> by_service;
    for (auto& [id, message] : messages_) {
      message.span.attributes.push_back(otlp::Attribute("bulkhead.state", message.state));
      by_service[message.service].push_back(std::move(message.span));
    }
    std::string lines;
    otlp::OtlpRequest request;
    size_t size = 0;  // Of the request so far, or a little more.
    for (auto& [service, spans] : by_service) {
      const otlp::ResourceSpans empty{{{otlp::Attribute("service.name", service),
                                        otlp::Attribute("service.namespace", session_)}},
                                      {{{"bulkhead", std::string(Version())}}}};
      const size_t overhead = ToJson(otlp::OtlpRequest{{empty}}).size() + 1;
      for (otlp::Span& span : spans) {
        const size_t more = ToJson(span).size() + 1;
        if (size > 0 && size + overhead + more > longest_line_) {
          lines += ToJson(std::exchange(request, {})) + '\n';
          size = 0;
        }
        if (size == 0 || &span == spans.data()) {
          request.resourceSpans.push_back(empty);
          size += overhead;
        }
        request.resourceSpans.back().scopeSpans[0].spans.push_back(std::move(span));
        size += more;
      }
    }
    if (!lines.empty()) Note("the trace is several requests, one a line; post each by itself");
    return lines + ToJson(request) + '\n';
  }

 private:
  struct Message {
    std::string service;
    std::string address;
    otlp::Span span;
    std::string state = "sent";
  };

  // Ids never repeat in a store, and the time tells stores apart. A cause that the journal no
  // longer has leaves a root.
  otlp::Span& Open(wire::MessageId id, std::optional<wire::MessageId> cause,
                   const std::string& from, const std::string& to) {
    otlp::Span span{.traceId = Format("{:016x}{:016x}", now_.time_since_epoch().count(), id.value),
                    .spanId = Format("{:016x}", id.value),
                    .name = Format("{} -> {}", from, to),
                    .startTimeUnixNano = otlp::Time(now_),
                    .endTimeUnixNano = otlp::Time(now_),
                    .attributes = {otlp::Attribute("messaging.system", "bulkhead"),
                                   otlp::Attribute("messaging.message.id", id.ToString()),
                                   otlp::Attribute("messaging.destination.name", to),
                                   otlp::Attribute("bulkhead.from", from)}};
    if (const auto parent = cause ? messages_.find(*cause) : messages_.end();
        parent != messages_.end()) {
      span.traceId = parent->second.span.traceId;
      span.parentSpanId = parent->second.span.spanId;
    }
    return (messages_[id] = {to.substr(0, to.find('.')), to, std::move(span)}).span;
  }

  void Begin(const core::Sent& sent) {
    otlp::Span& span = Open(sent.id, sent.cause, sent.from, sent.to);
    if (sent.request) span.kind = otlp::kServer;
    span.attributes.push_back(
        otlp::Attribute("bulkhead.body", DescribeContent(sent.body, sent.artifacts)));
  }

  void BeginCopy(const core::Delivered& copy, wire::MessageId original) {
    const auto topic = messages_.find(original);
    if (topic == messages_.end() || messages_.contains(copy.id)) return;
    Open(copy.id, original, topic->second.address, copy.to);
  }

  Message* Mark(wire::MessageId id, std::string_view event, std::vector<otlp::KeyValue> about) {
    const auto found = messages_.find(id);
    if (found == messages_.end()) return nullptr;
    Message& message = found->second;
    message.state = event;
    message.span.endTimeUnixNano = otlp::Time(now_);
    message.span.events.push_back({otlp::Time(now_), std::string(event), std::move(about)});
    return &message;
  }

  void End(std::string_view event, const core::Settled& settled) {
    std::vector<otlp::KeyValue> about = {otlp::Attribute("bulkhead.from", settled.from)};
    if (event == "replied") {
      about.push_back(
          otlp::Attribute("bulkhead.body", DescribeContent(settled.body, settled.artifacts)));
    }
    Message* message = Mark(settled.id, event, std::move(about));
    if (message == nullptr) return;
    message->span.status = {};  // A dead letter may have been retried.
    if (settled.ok || event == "cancelled") return;
    message->span.status = {otlp::kError, Excerpt(settled.error.value_or("failed"), 1000)};
  }

  std::string session_;
  size_t longest_line_;
  Instant now_;
  std::map<wire::MessageId, Message> messages_;
};

}  // namespace

std::unique_ptr<TraceFormat> OtlpFormat(std::string session, size_t longest_line) {
  return std::make_unique<OtlpExport>(std::move(session), longest_line);
}

}  // namespace bulkhead::cli
