#include "topologies/builder.h"

#include "base/format.h"
#include "base/text.h"
#include "tests/topologies/reading.h"

namespace bulkhead::topologies {
namespace {

using namespace std::chrono_literals;

constexpr const char* kEveryKey = R"(
name: all
lead: planner
durability: process
timeout: 2h
budget: {chain: 40, cpu: 1m}
params: {branch: main}
defaults: {env: {CI: 1}, files: [common.sh]}
agents:
  planner:
    run: [python3, "plan \"it\"\\\n.py"]
    description: naïve
    files: [plan.py, {from: tools/v2.sh, to: run.sh}]
    workspace: {from: repo, exclude: [build], include: [.env]}
    tools: [node, /opt/go]
    template: python
    user: root
    mounts: [{from: /srv/data, to: /data}]
    env: {BRANCH: {param: branch, prefix: refs/}, DEBUG: true}
    secrets: {TOKEN: NPM_TOKEN}
    limits: {memory: 1GiB, cpus: 0.5, processes: 64, disk: 5000000}
    idle: 1.5s
    restart: on-failure
    timeout: 5m
    attempts: 2
    message_timeout: 30s
  coder: {run: ./fix.sh, files: null, replicas: 0..8, fresh: true, keep: failed}
  server: {sandbox: local}
  web: {budget: {messages: 7, tokens: 9}, labels: [private, untrusted]}
queues: {jobs: {attempts: 5, backoff: 10ms, lease: 1m}}
topics: [news]
boards: [plan]
services:
  pypi: {hosts: [pypi.org, "*.pypi.org"], addresses: [10.0.0.0/8]}
  db: {tcp: "db.example:5432"}
  model:
    url: https://model.example/v1
    url_env: BASE_URL
    key_env: API_KEY
    labels: [trusted]
    meter: openai
    paths: [/files]
    provider_tools: true
    stream_options: false
    record: true
    headers: {authorization: {secret: KEY, prefix: "Bearer "}}
templates:
  python:
    from: host
    files: [a.txt, {from: b.txt, to: c.txt}]
    setup: [make, [pip, install]]
    env: {A: b}
    links: [pypi]
links:
  - planner -> jobs -> coder
  - {from: planner, to: web, replies: false, artifacts: false, max_size: 64KiB, ports: [80, 81]}
  - {from: web, to: news, approve: true, accept_risk: only counts}
)";

TopologyBuilder BuiltWithEveryKey() {
  TopologyBuilder built;
  built.Name("all").Lead("planner").Durability("process").Timeout(2h).Param("branch", "main");
  built.Defaults().Env("CI", 1).File("common.sh");
  AgentPart planner = built.Agent("planner");
  built.Agent("coder").Run("./fix.sh").Set("files", nullptr).Replicas("0..8");
  built.Agent("coder").Fresh(true).Keep("failed");
  built.Agent("server").Sandbox("local");
  built.Agent("web").Budget("messages", 7).Budget("tokens", 9).Label("private").Label("untrusted");
  built.Budget("chain", 40).Budget("cpu", 1min);
  planner.Run(std::vector<std::string>{"python3", "plan \"it\"\\\n.py"}).Description("naïve");
  planner.File("plan.py").File(std::filesystem::path("tools/v2.sh"), "run.sh");
  planner.Workspace(Setting::Map({{"from", "repo"}, {"exclude", {"build"}}, {"include", ".env"}}));
  planner.Tool("node").Tool("/opt/go").Template("python").User("root").Mount("/srv/data", "/data");
  planner.Env("BRANCH", Setting::Param("branch", "refs/")).Env("DEBUG", true);
  planner.Secret("TOKEN", "NPM_TOKEN").Limit("memory", "1GiB").Limit("cpus", 0.5);
  planner.Limit("processes", 64).Limit("disk", 5'000'000UL).Idle(1.5s).Restart("on-failure");
  planner.Timeout(5min).Attempts(9).Attempts(2).MessageTimeout("30s");
  built.Queue("jobs").Attempts(5).Backoff(10ms).Lease(1min);
  built.Topic("news").Board("plan");
  built.Service("pypi").Host("pypi.org").Host("*.pypi.org").Address("10.0.0.0/8");
  built.Service("db").Tcp("db.example:5432");
  built.Service("model").Url("https://model.example/v1").UrlEnv("BASE_URL").KeyEnv("API_KEY");
  built.Service("model").Header("authorization", Setting::Secret("KEY", "Bearer "));
  built.Template("python").From("host").File("a.txt").File("b.txt", "c.txt").Setup("make");
  built.Template("python").Setup({"pip", "install"}).Env("A", "b").Link("pypi");
  built.Link("planner -> jobs -> coder");
  built.Link("planner", "web").Replies(false).Artifacts(false).MaxSize("64KiB").Port(80).Port(81);
  built.Link("web", "news").Approve(true).AcceptRisk("only counts");
  built.Service("model").Label("trusted").Meter("openai").Record(true);
  built.Service("model").Path("/files").ProviderTools(true).StreamOptions(false);
  return built;
}

std::vector<std::string> LinesOf(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream all(text);
  for (std::string line; std::getline(all, line);) lines.push_back(line);
  return lines;
}

TEST(Builder, GivesTheSameModelAsYaml) {
  EXPECT_EQ(Good(BuiltWithEveryKey().ToJson()), Good(kEveryKey));
}

// The reader lists its keys when it meets an unknown one, so a key that it gains fails here.
TEST(Builder, CoversEveryKeyOfTheReader) {
  const std::string json = BuiltWithEveryKey().ToJson();
  for (const char* text :
       {"zzz: 1\nagents: [a]", "agents: {a: {zzz: 1}}", "agents: [a]\nqueues: {q: {zzz: 1}}",
        "agents: [a]\nservices: {s: {tcp: \"a.org:1\", zzz: 1}}",
        "agents: [a]\ntemplates: {t: {zzz: 1}}",
        "agents: [a, b]\nlinks: [{from: a, to: b, zzz: 1}]"}) {
    const std::string problem = Bad(text);
    ASSERT_THAT(problem, testing::HasSubstr("unknown key")) << text;
    std::istringstream keys(problem.substr(problem.rfind(':') + 1));
    for (std::string key; std::getline(keys, key, ',');) {
      EXPECT_THAT(json, testing::HasSubstr('"' + key.substr(1) + "\":"));
    }
  }
}

TEST(Builder, GivesTheSameErrorsAsYamlAtTheCallersLines) {
  TopologyBuilder built;
  const int first = __LINE__ + 1;
  built.Agent("a").Restart("on_failure");
  built.Agent("a").Workspace(Setting::Map({{"form", "."}, {"from", "."}}));
  built.Queue("9");
  built.Link("a -> b");

  std::vector<std::string> expected =
      LinesOf(Bad("agents: {a: {restart: on_failure, workspace: {form: ., from: .}}}\n"
                  "queues: [9]\nlinks: [a -> b]"));
  ASSERT_EQ(expected.size(), 4);
  for (size_t i = 0; i < expected.size(); ++i) {
    expected[i].replace(0, expected[i].find(": "), Format("{}:{}", __FILE__, first + i));
  }
  const Result<void> checked = built.Check();
  ASSERT_FALSE(checked);
  EXPECT_EQ(checked.error().code, Code::kInvalid);
  EXPECT_EQ(checked.error().message, Join(expected, "\n"));
}

TEST(Builder, RefusesWhatNoFileCouldHold) {
  for (const std::string& text : {std::string("\xff"), std::string("a\0b", 3)}) {
    TopologyBuilder built;
    built.Agent("a").Description(text);
    const std::string place = Format("{}:{}: ", __FILE__, __LINE__ - 1);
    const Result<void> checked = built.Check();
    ASSERT_FALSE(checked);
    EXPECT_THAT(checked.error().message, testing::StartsWith(place));
  }
  EXPECT_FALSE(TopologyBuilder().Check());
}

TEST(Builder, ChecksParamsAndPathsAgainstItsFolder) {
  TopologyBuilder built("/usr");
  built.Param("name", nullptr).Agent("a").File("bin");
  EXPECT_THAT(built.Check().error().message, testing::HasSubstr("name has no default"));
  EXPECT_TRUE(built.Check({{"name", "x"}}));

  TopologyBuilder copy = built;
  copy.Agent("a").File("no-such-file");
  EXPECT_THAT(copy.Check({{"name", "x"}}).error().message, testing::HasSubstr("/usr/no-such-file"));
  EXPECT_TRUE(built.Check({{"name", "x"}}));
}

}  // namespace
}  // namespace bulkhead::topologies
