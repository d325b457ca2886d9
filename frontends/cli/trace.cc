#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/trace_formats.h"
#include "protocol/control/calls.h"
#include "protocol/wire/json.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

class EventLines : public TraceFormat {
 public:
  explicit EventLines(bool json) : json_(json) {}

  Result<std::string> Add(std::string_view packed) override {
    if (json_) return PackedToJson(packed) + '\n';
    BH_ASSIGN(const std::string line, DescribeEvent(packed, style_));
    return line + '\n';
  }

 private:
  bool json_;
  Style style_ = Style::For(STDOUT_FILENO);
};

Result<std::unique_ptr<TraceFormat>> ChooseTraceFormat(const Arguments& arguments) {
  const bool json = arguments.Has("--json");
  const std::string name =
      topologies::LowerCase(arguments.Find("--format").value_or(json ? "json" : "text"));
  if (json && name != "json") return Error{Code::kInvalid, "give --format or --json, not both"};
  if (name == "otlp") return OtlpFormat(std::string(control::NameIn(arguments.Text(kSession))));
  if (name == "mermaid") return MermaidFormat();
  if (name == "text" || name == "json") {
    return std::unique_ptr<TraceFormat>(std::make_unique<EventLines>(name == "json"));
  }
  return Fail(Code::kInvalid, "--format is text, json, otlp or mermaid, not \"{}\"", Excerpt(name));
}

Result<int> Trace(const Arguments& arguments) {
  BH_ASSIGN(const auto format, ChooseTraceFormat(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  const bool follow = arguments.Has("--follow");
  control::Events call{.follow = follow};
  while (true) {
    BH_ASSIGN(const auto page, channel->Call(call));
    if (page.trimmed) Note("earlier events are no longer kept; `limits.journal` sets how much is");
    std::string lines;
    for (const wire::Body& event : page.events) {
      BH_ASSIGN(const std::string more, format->Add(event.packed()));
      lines += more;
    }
    BH_TRY(Print(lines));
    if (page.stopped || (page.events.empty() && !follow)) break;
    call.cursor = page.cursor;
  }
  return ZeroOrError(Print(format->Finish()));
}

}  // namespace

Command TraceCommand() {
  return {.name = "trace",
          .summary = "Show who said what to whom",
          .details =
              "Prints the session's journal, oldest first. Long bodies are cut short, but "
              "not in --json.",
          .example =
              "bulkhead trace review\nbulkhead trace review --json -f\nbulkhead trace review "
              "--format mermaid",
          .parameters = {SessionParameter(),
                         Parameter::Flag("-f,--follow", "Go on until the session stops"),
                         Parameter::Option("--format", "FORM",
                                           "text, json, otlp (OpenTelemetry spans) or mermaid"),
                         Parameter::Flag("--json", "Print each event as a line of JSON")},
          .run = Trace};
}

}  // namespace bulkhead::cli
