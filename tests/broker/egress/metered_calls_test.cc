// What a metered service passes, as pure functions. The paths and shapes are those of the
// providers' Python SDKs.

#include "broker/egress/meter.h"

#include <gmock/gmock.h>

#include "base/format.h"
#include "broker/egress/provider_tools.h"
#include "topologies/endpoints.h"

namespace bulkhead::egress {
namespace {

using testing::HasSubstr;
using topologies::Meter;

topologies::Service Metered(Meter api, const std::string& root = "") {
  return {.name = "model", .url = *topologies::ParseUrl("https://model.test" + root), .meter = api};
}

Result<MeteredCall> Classify(const topologies::Service& service, const std::string& line,
                             std::vector<Field> fields = {}) {
  const size_t space = line.find(' ');
  Head head{.method = line.substr(0, space), .target = line.substr(space + 1)};
  if (head.method == "POST") head.length = 2;
  head.fields = std::move(fields);
  return ClassifyCall(head, service);
}

std::string Fate(const topologies::Service& service, const std::string& line) {
  const Result<MeteredCall> call = Classify(service, line);
  if (!call) return "refused";
  return call->counted.value_or(ModelCall::kOther) == ModelCall::kOther ? "passed" : "counted";
}

void ExpectAll(const topologies::Service& service, const std::string& verdict,
               std::initializer_list<const char*> lines) {
  for (const char* line : lines) EXPECT_EQ(Fate(service, line), verdict) << line;
}

TEST(MeteredCalls, OfAnthropic) {
  const auto service = Metered(Meter::kAnthropic);
  ExpectAll(
      service, "counted",
      {"POST /v1/messages?beta=true", "POST /anthropic/v1/messages", "POST /v1/chat/completions"});
  ExpectAll(
      service, "passed",
      {"POST /v1/messages/count_tokens", "GET /v1/models?limit=5", "GET /v1/models/a", "HEAD /"});
  ExpectAll(service, "refused",
            {"POST /v1/sessions", "POST /v1/sessions/s/events", "POST /v1/deployments/d/run",
             "POST /v1/dreams", "POST /v1/messages/batches", "GET /v1/files", "PUT /v1/messages",
             "POST /v1/complete", "POST /v1/threads/t/messages", "GET /"});
}

TEST(MeteredCalls, OfOpenai) {
  const auto service = Metered(Meter::kOpenai);
  ExpectAll(service, "counted",
            {"POST /v1/responses", "POST /v1/responses/compact", "POST /v1/embeddings",
             "POST /api/v1/chat/completions", "POST /chat/completions",
             "POST /openai/deployments/mine/chat/completions?api-version=1"});
  ExpectAll(service, "passed",
            {"POST /v1/responses/input_tokens", "GET /v1/responses/r", "GET /v1/models/org/name"});
  ExpectAll(service, "refused",
            {"POST /v1/agents/sessions", "POST /v1/agents/automations/a/invocations",
             "POST /v1/live/sessions", "POST /v1/fine_tuning/jobs", "POST /v1/videos",
             "POST /v1/audio/speech", "DELETE /v1/models/mine"});
  EXPECT_EQ(Fate(Metered(Meter::kOpenai, "/gate/7/chat"), "POST /gate/7/chat/completions"),
            "counted");
}

TEST(MeteredCalls, OfGemini) {
  const auto service = Metered(Meter::kGemini);
  ExpectAll(service, "counted",
            {"POST /v1beta/models/m:streamGenerateContent?alt=sse",
             "POST /v1/projects/p/locations/l/publishers/google/models/m:generateContent",
             "POST /v1beta/models/m:batchEmbedContents", "POST /v1beta/openai/chat/completions"});
  ExpectAll(service, "passed", {"POST /v1beta/models/m:countTokens", "GET /v1beta/models"});
  ExpectAll(
      service, "refused",
      {"POST /v1beta/models/m:batchGenerateContent", "POST /v1beta/models/m:predictLongRunning",
       "POST /v1beta/interactions", "POST /v1beta/cachedContents", "POST /v1beta/auth_tokens",
       "POST /v1beta/models/m:generateContent?fields=candidates",
       "POST /v1beta/models/m:generateContent?alt=proto",
       "GET /v1beta/models/m:generateContent?%24httpMethod=POST"});
}

TEST(MeteredCalls, AreNotReachedByAnotherSpelling) {
  ExpectAll(Metered(Meter::kOpenai), "refused",
            {"GET /v1/models/../files", "GET /v1/models/%2e%2e/files", "GET /v1/models/..;/files",
             "POST /v1%3F/responses", "POST /v1//responses"});
}

TEST(MeteredCalls, IncludeTheServicesOwnPaths) {
  auto service = Metered(Meter::kOpenai, "/v1");
  service.paths = {"/Files*", "/own/responses"};
  ExpectAll(service, "passed", {"POST /v1/files", "DELETE /v1/files/f", "GET /v1/files/f/content"});
  EXPECT_EQ(Fate(service, "POST /v1/own/responses"), "counted");
  EXPECT_THAT(Classify(service, "POST /v1/batches").error().message, HasSubstr("`paths`"));
  const std::vector<Field> form = {{"Content-Type", "multipart/form-data; boundary=b"}};
  EXPECT_FALSE(Classify(service, "POST /v1/files", form)->has_json);
  EXPECT_TRUE(Classify(service, "POST /v1/files")->has_json);
  EXPECT_TRUE(Classify(service, "POST /v1/responses", form)->has_json);
}

// "ok", or the refusal. It must be the same however the body is split.
std::string Checked(std::string_view body, bool is_gemini_format = false) {
  const Result<void> whole = ProviderToolCheck("model", is_gemini_format).Check(body);
  ProviderToolCheck check("model", is_gemini_format);
  bool passed = true;
  for (size_t at = 0; at < body.size() && passed; ++at)
    passed = check.Check(body.substr(at, 1)).ok();
  EXPECT_EQ(passed, whole.ok()) << body;
  return whole ? "ok" : whole.error().message;
}

TEST(ProviderTools, AreRefusedWhereverTheyStand) {
  for (const char* body : {
           R"({"tools":[{"type":"custom"},{"name":"s","type":"web_search_20250305"}]})",
           R"({"tools":[{"type":"web_fetch_20260318"}]})",
           R"({"tools":[{"type":"code_interpreter"}]})",
           R"({"tools":[{"type":"invented_next_year"}]})",
           R"({"Tools":[{"type":"function","t\u0079pe":"mcp"}]})",
           R"({"tools":[{"type":"shell","environment":{"type":"container_auto"}}]})",
           R"({"tools":[{"googleSearch":{}}]})",
           R"({"input":[{"type":"additional_tools","tools":[{"type":"web_search"}]}]})",
           R"({"input":[{"tools":{"add":[{"definition":{"type":"web_search"}}]}}]})",
           R"({"messages":[{"content":[{"tool":{"definition":{"type":"web_fetch_20250910"}}}]}]})",
           R"({"mcp_servers":[{"name":"m"}]})",
           R"({"web_search_options":{}})",
           R"({"model":"gpt-4o-search-preview"})",
           R"({"model":"vendor/name:online"})",
           R"({"messages":[{"content":[{"source":{"type":"url","url":"https://a.test"}}]}]})",
           R"({"messages":[{"content":[{"image_url":{"url":"http://a.test"}}]}]})",
           R"({"input":[{"output":[{"type":"input_file","file_url":"https://a.test"}]}]})",
           R"({"prompt":{"variables":{"schema":{"image_url":"https://a.test"}}}})",
       }) {
    EXPECT_THAT(Checked(body), HasSubstr("`provider_tools: true`")) << body;
  }
  for (const char* body : {
           R"({"tools":[{"functionDeclarations":[]},{"url_context":{}}]})",
           R"({"tools":{"exaAiSearch":{}}})",
           R"({"tools":[[{"mcpServers":[{"name":"m"}]}]]})",
           R"({"generateContentRequest":{"tools":[{"googleSearch":{}}]}})",
           R"({"contents":[{"parts":[{"fileData":{"fileUri":"https://a.test"}}]}]})",
       }) {
    EXPECT_THAT(Checked(body, true), HasSubstr("`provider_tools: true`")) << body;
  }
}

TEST(ProviderTools, AreNotSeenInTheAgentsOwnToolsAndData) {
  for (const char* body : {
           R"({"tools":[{"type":"bash_20250124"},{"name":"web_search","input_schema":{"properties":
               {"tools":{"type":"array"},"url":{"type":"string"}}}}],"temperature":-1.5e-1})",
           R"({"tools":[{"type":"namespace","tools":[{"type":"function","parameters":{"url":"a"}}]},
               {"type":"shell","environment":{"type":"local"}}],"web_search_options":null})",
           R"({"messages":[{"content":[{"type":"tool_use","input":{"url":"https://a.test"}},
               {"type":"text","text":"{\"tools\":[{\"type\":\"web_search\"}]}"}]}],"mcp_servers":[]})",
           R"({"input":[{"content":[{"image_url":"data:image\/png;base64,AA"}]}]})",
       }) {
    EXPECT_EQ(Checked(body), "ok") << body;
  }
  EXPECT_EQ(Checked(R"({"tools":[{"functionDeclarations":[{"name":"f"}]}],"contents":[{"parts":[
      {"functionCall":{"args":{"url":"https://a.test"}}},
      {"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/a1"}}]}]})",
                    true),
            "ok");
}

TEST(ProviderTools, CannotHideInWhatOnlyALenientParserReads) {
  using std::string_literals::operator""s;
  for (const std::string& body :
       {"{'tools':[]}"s, "{tools:[]}"s, R"({/*"*/"tools":[]})"s, R"({"\x74ools":[]})"s,
        R"({"a":"b" "tools":[]})"s, "{\0\"\0"s, "\xef\xbb\xbf{}"s, "tools=web_search"s}) {
    EXPECT_THAT(Checked(body), HasSubstr("strict JSON")) << body;
  }
  const std::string deep = std::string(100, '[') + R"({"url":"a"})" + std::string(100, ']');
  EXPECT_THAT(Checked(Format(R"({{"input":{}}})", deep)), HasSubstr("too deeply"));
  EXPECT_EQ(Checked(Format(R"({{"metadata":{}}})", deep)), "ok");
}

}  // namespace
}  // namespace bulkhead::egress
