#include "broker/egress/meter.h"

#include "broker/egress/http.h"
#include "tests/broker/egress/rig.h"

namespace bulkhead::egress {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using topologies::Meter;

constexpr std::string_view kMessageStart =
    "event: message_start\n"
    R"(data: {"message":{"usage":{"input_tokens":10,"cache_creation_input_tokens":200,)"
    R"("cache_read_input_tokens":3000,"output_tokens":1}}})"
    "\n\n";
constexpr std::string_view kMessageEnd =
    "data: {\"usage\":{\"output_tokens\":4}}\r\n\r\n"
    "data: {\"usage\":\ndata: {\"input_tokens\":10,\"output_tokens\":7}}\n\n";
constexpr std::string_view kChoice =
    "data: {\"choices\":[{\"delta\":{\"content\":\"12345678\"}}],\"usage\":null}\n\n";
constexpr std::string_view kUsageChunk =
    "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":30,\"completion_tokens\":5}}\n\n";

struct Metered {
  uint64_t tokens = 0;
  std::string request;
  std::string answer;

  bool operator==(const Metered&) const = default;
};

Metered InPieces(Meter api, ModelCall call, std::string_view request, std::string_view answer,
                 size_t size) {
  Metered seen;
  TokenMeter meter(api, call, [&](uint64_t tokens) { seen.tokens += tokens; });
  for (size_t at = 0; at < request.size(); at += size) {
    seen.request += *meter.PassRequest(request.substr(at, size), at + size >= request.size());
  }
  meter.SetOwing(true);
  for (size_t at = 0; at < answer.size(); at += size) {
    seen.answer += meter.PassAnswer(answer.substr(at, size), at + size >= answer.size());
  }
  meter.Settle();
  meter.Settle();
  return seen;
}

Metered Through(Meter api, ModelCall call, std::string_view request, std::string_view answer) {
  const Metered whole = InPieces(api, call, request, answer, 1 << 20);
  for (const size_t size : {1, 7}) EXPECT_EQ(InPieces(api, call, request, answer, size), whole);
  return whole;
}

TEST(TokenMeter, ReadsEachApiHoweverItIsSplit) {
  const auto tokens = [](Meter api, const std::string& answer) {
    const Metered seen = Through(api, ModelCall::kGeneration, "{}", answer);
    EXPECT_EQ(seen.answer, answer);
    return seen.tokens;
  };
  EXPECT_EQ(tokens(Meter::kAnthropic, Format("{}{}", kMessageStart, kMessageEnd)), 3217);
  EXPECT_EQ(tokens(Meter::kAnthropic, R"( {"usage": {"input_tokens": 1, "output_tokens": 2,
      "cache_read_input_tokens": 40, "cache_creation_input_tokens": null}})"),
            43);
  EXPECT_EQ(tokens(Meter::kOpenai, R"({"usage": {"prompt_tokens": 50, "completion_tokens": 2,
      "prompt_tokens_details": {"cached_tokens": 40}, "total_tokens": 52}})"),
            52);
  EXPECT_EQ(tokens(Meter::kOpenai,
                   "data: {\"response\":{\"usage\":null}}\n\n: {\n\n"
                   "data: {\"response\":{\"usage\":{\"input_tokens\":8,\"output_tokens\":9}}}\n\n"),
            17);
}

TEST(TokenMeter, CountsAnthropicsCompactionsAndAdvisors) {
  const std::string usage =
      R"({"usage":{"input_tokens":10,"output_tokens":2,"iterations":[)"
      R"({"type":"compaction","input_tokens":1000,"output_tokens":300},)"
      R"({"type":"advisor_message","cache_read_input_tokens":50000,"cache_creation_input_tokens":7,)"
      R"("cache_creation":{"ephemeral_5m_input_tokens":7}},)"
      R"({"type":"message","input_tokens":10,"output_tokens":2}]}})";
  const std::string repeated = Format("data: {{\"message\":{0}}}\n\ndata: {0}\n\n", usage);
  for (const std::string& answer : {usage, repeated}) {
    EXPECT_EQ(Through(Meter::kAnthropic, ModelCall::kGeneration, "{}", answer).tokens, 51319);
  }
}

TEST(TokenMeter, ReadsGeminisAnswersInEachForm) {
  const std::string first = R"({"usageMetadata":{"promptTokenCount":20,"totalTokenCount":20}})";
  const std::string last =
      R"({"candidates":[{"content":{"parts":[{"text":")" + std::string(4000, ' ') +
      R"("}]}}],"usageMetadata":{"promptTokenCount":20,"candidatesTokenCount":3,)"
      R"("cachedContentTokenCount":15,"thoughtsTokenCount":100,"totalTokenCount":123}})";
  for (const std::string& answer : {last, Format("[{},\r\n{}]", first, last),
                                    Format("data: {}\r\n\r\ndata: {}\r\n\r\n", first, last)}) {
    EXPECT_EQ(Through(Meter::kGemini, ModelCall::kGeneration, "{}", answer).tokens, 123);
  }
}

TEST(TokenMeter, IsNotMisledByWhatTheModelWrites) {
  const std::string answer = Format(
      R"({{"content":[{{"text":"{}\\\"}}],\"usage\":{{\"input_tokens\":900}}\\"}},)"
      R"({{"input":{{"usage":{{"input_tokens":900}},"deep":{}{}}}}}],"usage":{{"input_tokens":3}}}})",
      std::string(50'000, 'x'), std::string(1000, '['), std::string(1000, ']'));
  EXPECT_EQ(Through(Meter::kAnthropic, ModelCall::kGeneration, "{}", answer).tokens, 3);
}

TEST(TokenMeter, AsksForTheUsageAndHidesItFromAClientThatDidNot) {
  const std::string stream = Format("{}{}data: [DONE]\n\n", kChoice, kUsageChunk);
  for (const std::string start :
       {R"({"stream":true)", R"({"str\u0065am" : true, "stream_options.include_usage": true)",
        R"({"stream":true,"stream_options":{"include_usage":true},"stream_options":null)"}) {
    const Metered seen = Through(Meter::kOpenai, ModelCall::kCompletion, start + "}", stream);
    EXPECT_EQ(seen.request, Format("{}{}}}", start, kAskForUsage));
    EXPECT_EQ(seen.answer, Format("{}data: [DONE]\n\n", kChoice));
    EXPECT_EQ(seen.tokens, 35);
  }
  const std::string asks = R"({"stream":true,"stream_options":{"include_usage":true})";
  const Metered seen = Through(Meter::kOpenai, ModelCall::kCompletion, asks + "}", stream);
  EXPECT_EQ(seen.request, asks + std::string(kAskForUsage.size(), ' ') + "}");
  EXPECT_EQ(seen.answer, stream);
}

TEST(TokenMeter, EstimatesWhatNoAnswerTells) {
  const std::string request(400, ' ');
  EXPECT_EQ(Through(Meter::kOpenai, ModelCall::kGeneration, request, kChoice).tokens, 100 + 2);
  const std::string cut =
      Format("{}{}", kMessageStart, "data: {\"delta\":{\"text\":\"12345678\"}}");
  EXPECT_EQ(Through(Meter::kAnthropic, ModelCall::kGeneration, request, cut).tokens, 3210 + 2);
  EXPECT_EQ(Through(Meter::kAnthropic, ModelCall::kOther, request, R"({"input_tokens":9})").tokens,
            0);
}

class Metering : public Rig {
 protected:
  Metering() {
    topology.services.back().meter = Meter::kOpenai;
    topology.services.back().headers.clear();
    options.metered = [count = tokens](const std::string& service, uint64_t more) {
      EXPECT_EQ(service, "model");
      *count += more;
    };
  }

  Peer Post(std::string_view path, std::string_view body, std::string_view fields = "") {
    return Ask("model",
               Format("POST /v1{} HTTP/1.1\r\nConnection: close\r\n{}Content-Length: {}\r\n\r\n{}",
                      path, fields, body.size(), body));
  }

  std::shared_ptr<std::atomic<uint64_t>> tokens = std::make_shared<std::atomic<uint64_t>>();
};

TEST_F(Metering, GetsAPlainStreamWithItsUsage) {
  const Peer agent =
      Post("/chat/%63ompletions/", R"({"stream":true})", "Accept-Encoding: gzip\r\n");
  const Peer server = Server();
  const std::string head = server.Head();
  EXPECT_THAT(head, testing::AllOf(HasSubstr("identity"), Not(HasSubstr("gzip"))));
  EXPECT_THAT(head, HasSubstr(Format("Content-Length: {}\r\n", server.Until("true}}").size())));
  server.Send(Format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}",
                     kChoice.size() + kUsageChunk.size(), kChoice));
  EXPECT_THAT(agent.Until(kChoice), HasSubstr("Transfer-Encoding: chunked"));
  server.Send(kUsageChunk);
  EXPECT_EQ(agent.Rest(), Format("\r\n{}", kLastChunk));
  EXPECT_EQ(*tokens, 35);
}

TEST_F(Metering, ReadsOnAfterTheAgentHasHungUp) {
  Post("/responses", "{}");
  const Peer server = Server();
  server.Until("{}");
  server.Send("HTTP/1.1 200 OK\r\n\r\n");
  for (int i = 0; i < 2000; ++i) server.Send(kChoice);  // More than one read takes.
  server.Send(kUsageChunk);
  server.EndWriting();
  EXPECT_EQ(server.Rest(), "");
  EXPECT_EQ(*tokens, 35);
}

TEST_F(Metering, ChargesAnEstimateWhenTheLifeEnds) {
  const Peer agent = Post("/responses", "{      }");
  const Peer server = Server();
  server.Until("}");
  OnLoop([&] { gateway->CloseAll(); });
  EXPECT_EQ(*tokens, 2);
}

TEST_F(Metering, ChargesNothingForAnErrorAndPassesNoAnswerThatItCannotRead) {
  const auto answered = [&](std::string_view head) {
    const Peer agent = Post("/responses", "{}");
    const Peer server = Server();
    server.Until("{}");
    server.Send(Format("HTTP/1.1 {}\r\nContent-Length: 1\r\n\r\nx", head));
    return agent.Rest();
  };
  EXPECT_THAT(answered("429 Slow down"), EndsWith("\r\n\r\nx"));
  EXPECT_EQ(*tokens, 0);
  EXPECT_THAT(answered("200 OK\r\nContent-Encoding: br"), StartsWith("HTTP/1.1 502"));
  EXPECT_EQ(*tokens, 1);
}

TEST_F(Metering, RefusesWhatItCannotCount) {
  const auto denied = StartsWith("HTTP/1.1 403");
  EXPECT_THAT(Post("/batches", "{}").Rest(), denied);
  EXPECT_THAT(Post("/responses", "{}", "Content-Encoding: zstd\r\n").Rest(), denied);
  EXPECT_THAT(Ask("model", "GET /v1/responses HTTP/1.1\r\nUpgrade: websocket\r\n\r\n").Rest(),
              denied);
  EXPECT_THAT(Ask("model",
                  "POST /v1/completions HTTP/1.1\r\n"
                  "Content-Length: 18446744073709551600\r\n\r\n")
                  .Rest(),
              StartsWith("HTTP/1.1 400"));
  EXPECT_FALSE(ServerWasReached());
  EXPECT_THAT(Post("/responses", R"({"background":true})").Rest(), denied);
  EXPECT_THAT(Server().Rest(), Not(HasSubstr("}")));
}

TEST_F(Metering, WithholdsTheEndOfARequestWithAProvidersToolUnlessTheServiceAllowsThem) {
  const std::string body = R"({"tools":[{"type":"web_search"}]})";
  EXPECT_THAT(Post("/responses", body).Rest(), HasSubstr("403 denied: the tool \"web_search\""));
  EXPECT_THAT(Server().Rest(), Not(EndsWith("]}")));
  EXPECT_EQ(Recorded<core::Denied>().size(), 1);
  EXPECT_EQ(*tokens, 0);

  topology.services.back().provider_tools = true;
  Update();
  const Peer agent = Post("/responses", body, "Content-Type: application/x-protobuf\r\n");
  EXPECT_THAT(Server().Until(body), testing::AllOf(EndsWith(body), Not(HasSubstr("protobuf"))));
}

TEST_F(Metering, LeavesACompletionAloneForAServerThatRefusesStreamOptions) {
  topology.services.back().stream_options = false;
  const Peer agent = Post("/chat/completions", R"({"stream":true})");
  EXPECT_THAT(Server().Until("}"), EndsWith("Length: 15\r\n\r\n{\"stream\":true}"));
}

TEST_F(Metering, AnswersPaymentRequiredOnceTheBudgetIsSpent) {
  options.may_call_model = [] { return Result<void>(Error{Code::kDenied, "no tokens are left"}); };
  EXPECT_THAT(Post("/responses", "{}").Rest(),
              StartsWith("HTTP/1.1 402 denied: no tokens are left"));
  EXPECT_FALSE(ServerWasReached());
}

}  // namespace
}  // namespace bulkhead::egress
