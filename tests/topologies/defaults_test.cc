// What the reader supplies or forgives, and what it refuses before a session would fail on it.

#include "base/format.h"
#include "tests/topologies/reading.h"
#include "topologies/checks.h"

namespace bulkhead::topologies {
namespace {

using testing::HasSubstr;

TEST(DefaultChain, BoundsASessionThatReachesAServiceUnlessItSaysOtherwise) {
  const auto chain = [](const std::string& top, const std::string& links = "a -> db") {
    return Good(Format("{}\nagents: [a]\nservices: {{db: {{tcp: 'db.test:1'}}}}\nlinks: [{}]", top,
                       links))
        .default_chain;
  };
  EXPECT_EQ(chain(""), 1000);
  EXPECT_EQ(chain("budget: {tokens: 5}"), 1000);
  EXPECT_EQ(chain("defaults: {budget: {chain: 5000}}"), 5000);
  EXPECT_EQ(chain("defaults: {budget: {chain: none}}"), 1000);
  EXPECT_EQ(chain("budget: {chain: 7}"), std::nullopt);
  EXPECT_EQ(chain("budget: {chain: None}"), std::nullopt);
  EXPECT_EQ(chain("", ""), std::nullopt);
  EXPECT_THAT(Bad("budget: {chain: 0}\nagents: [a]"), HasSubstr("`none` is no limit"));
}

TEST(Choices, ReadTheSameInAnyLetterCase) {
  const std::string text = R"(
    durability: Process
    agents:
      a: {restart: On-Failure, keep: ALWAYS, user: Root, labels: [Untrusted], template: Host}
      b: {sandbox: [Docker, {kind: SSH}, BubbleWrap]}
      c: {sandbox: {kind: External, listen: "127.0.0.1:7001"}}
    services: {m: {url: "https://m.test", meter: OpenAI, labels: Trusted}})";
  EXPECT_EQ(Good(text), Good(LowerCase(text)));
  EXPECT_EQ(Good("agents: {a: {template: Host}}\ntemplates: [Host]").agents[0].bases[0].kind,
            Base::Kind::kTemplate);
}

std::string CheckedForUse(const std::string& text, const std::string& param = "") {
  Source source = SourceOf(text);
  if (!param.empty()) source.params["p"] = param;
  EXPECT_TRUE(Read(source, {})) << "a stored topology must still read";
  const Result<Topology> topology = ReadAndCheckHost(source, {});
  return topology ? "accepted" : topology.error().message;
}

TEST(Lengths, OfOneArgumentOrVariableAreThoseThatLinuxTakes) {
  const std::string longest(128 * 1024 - 1, 'x');
  EXPECT_EQ(CheckedForUse(Format("agents: {{a: {{run: {}}}}}", longest)), "accepted");
  for (const char* form :
       {"agents: {a: {run: x@}}", "agents: {a: {run: [echo, x@]}}", "agents: {a: {env: {V: @}}}",
        "{agents: [a], templates: {t: {setup: x@}}}",
        "{agents: [a], templates: {t: {env: {V: @}}}}"}) {
    std::string text = form;
    text.replace(text.find('@'), 1, longest);
    EXPECT_THAT(CheckedForUse(text), HasSubstr("Linux takes 131071")) << form;
  }
  EXPECT_THAT(CheckedForUse("params: [p]\nagents: {a: {env: {V: {param: p}}}}", longest),
              HasSubstr("2:20: env: V has 131073 bytes"));
  EXPECT_THAT(CheckedForUse(
                  "agents: {a: {files: [{from: /etc/passwd, to: " + std::string(256, 'x') + "}]}}"),
              HasSubstr("a name holds 255 bytes"));
}

TEST(Lengths, AddUpOverArgumentsTemplatesAndSecrets) {
  const auto team = [](int copies) {
    std::string arguments;
    for (int i = 0; i < copies; ++i) arguments += ", *long";
    return "templates: {t: {env: {V: &long " + std::string(100'000, 'x') +
           "}}}\nagents: {a: {template: t, secrets: [KEY], run: [echo" + arguments + "]}}";
  };
  EXPECT_EQ(CheckedForUse(team(19)), "accepted");
  EXPECT_THAT(CheckedForUse(team(20)), HasSubstr("the command and variables of a take"));
  const Topology full = Good(team(19));
  EXPECT_FALSE(CheckTotalLength(full, full.agents[0], {{"KEY", std::string(60'000, 'k')}}));
}

TEST(MeterKeys, NeedAMeter) {
  const std::string start = "agents: [a]\nservices: {m: {url: 'https://m.test', ";
  const Service service =
      Good(start + "meter: gemini, paths: /files*, provider_tools: true}}").services.at(0);
  EXPECT_EQ(service.paths, std::vector<std::string>{"/files*"});
  EXPECT_TRUE(service.provider_tools);
  EXPECT_THAT(Warnings(Good(start + "meter: gemini, provider_tools: true, labels: trusted}}")),
              testing::ElementsAre(HasSubstr("a way out to the web")));
  EXPECT_THAT(Bad(start + "paths: /files}}"), HasSubstr("only a service with a `meter`"));
  EXPECT_THAT(Bad(start + "meter: openai, paths: files}}"), HasSubstr("starts with a slash"));
}

}  // namespace
}  // namespace bulkhead::topologies
