#include <cstdlib>
#include <fstream>

#include "tests/topologies/reading.h"
#include "topologies/checks.h"
#include "topologies/flows.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kTeam = R"(
name: crew
lead: planner
durability: process
timeout: 1h
agents:
  planner:
    description: Plans
    run: python3 "$HOME/plan.py"
    sandbox: {kind: local}
    restart: on-failure
    attempts: 5
    timeout: 10m
  coder:
    run: [sleep, 1.50]
    replicas: 0..8
    fresh: true
    keep: failed
    message_timeout: 90s
    mounts: [{from: ~/sets, to: /data/}]
queues: {jobs: {attempts: 7, backoff: 0, lease: 1m}}
topics: [news]
boards: {plan: }
links:
  - planner -> jobs -> coder
  - {from: coder, to: planner, replies: false, artifacts: no, max_size: 4KiB}
)";

TEST(Reader, ReadsEveryKey) {
  const Agent planner{.name = "planner",
                      .description = "Plans",
                      .run = {"sh", "-c", "python3 \"$HOME/plan.py\""},
                      .sandbox = SandboxKind::kLocal,
                      .restart = Restart::kOnFailure,
                      .attempts = 5,
                      .timeout = 10min};
  const Agent coder{.name = "coder",
                    .run = {"sleep", "1.50"},
                    .mounts = {{"/home/user/sets", "/data"}},
                    .message_timeout = 90s,
                    .replicas = Replicas{0, 8, true},
                    .fresh = true,
                    .keep = Keep::kFailed};
  const Topology expected{
      .name = "crew",
      .lead = "planner",
      .durability = Durability::kProcess,
      .timeout = 1h,
      .agents = {planner, coder},
      .queues = {{"jobs", 7, 0ms, 1min}},
      .topics = {"news"},
      .boards = {"plan"},
      .links = {{"planner", "jobs"}, {"jobs", "coder"}, {"coder", "planner", false, false, 4096}}};
  EXPECT_EQ(Good(kTeam), expected);
}

TEST(Reader, TakesIdleAgentsInAnyForm) {
  const Topology expected{.name = "team", .agents = {{"a"}, {"b"}}};
  EXPECT_EQ(Good("agents: [a, b]"), expected);
  EXPECT_EQ(Good("agents:\n  a:\n  b: {}\nlinks:\n"), expected);
}

TEST(Reader, NamesATopologyAfterItsFile) {
  for (const auto& [path, name] : {std::pair("/my team.v2.yaml", "my-team-v2"),
                                   std::pair("/2024.json", "team-2024"), std::pair("/é", "team")}) {
    EXPECT_EQ(Read(SourceOf("agents: [a]", path), {})->name, name);
  }
}

TEST(Reader, MergesDefaultEnvAndReplacesTheRest) {
  const Topology topology = Good(R"(
    defaults: {env: {A: 1, B: 2}, files: [x], timeout: 5s, replicas: 2}
    agents: {plain: , own: {env: {B: 3}, files: [y], timeout: null}})");
  const Agent& own = topology.agents.at(1);
  EXPECT_EQ(topology.agents[0].timeout, 5s);
  EXPECT_EQ(own.env, (decltype(own.env){{"A", "1"}, {"B", "3"}}));
  EXPECT_THAT(own.files, ElementsAre(File{"/teams/one/y", "y"}));
  EXPECT_EQ(own.timeout, std::nullopt);
  EXPECT_EQ(own.replicas, (Replicas{2, 2, false}));
}

TEST(Reader, PlacesFiles) {
  const std::pair<std::string, File> cases[] = {
      {"./src/a.py", {"/teams/one/src/a.py", "src/a.py"}},
      {"src/", {"/teams/one/src", "src"}},
      {".", {"/teams/one", "."}},
      {"..", {"/teams", "teams"}},
      {"x/../../lib/", {"/teams/lib", "lib"}},
      {"/opt/tool", {"/opt/tool", "tool"}},
      {"~/notes", {"/home/user/notes", "notes"}},
      {"{from: a, to: b/c}", {"/teams/one/a", "b/c"}},
      {"{from: a, to: bin/}", {"/teams/one/a", "bin/a"}},
      {"{from: a/, to: bin/}", {"/teams/one/a", "bin"}},
      {"{from: a, to: /workspace/b}", {"/teams/one/a", "b"}},
      {"{from: ~, to: /workspace}", {"/home/user", "."}}};
  for (const auto& [entry, file] : cases) {
    EXPECT_THAT(Good("agents: {a: {files: [" + entry + "]}}").agents[0].files, ElementsAre(file))
        << entry;
  }
}

TEST(Reader, ReadsArrowsWhateverTheirSpacing) {
  const auto links = [](const std::string& text) {
    return Good("agents: [a, b, c-]\nlinks:\n- " + text).links;
  };
  for (const char* text :
       {"a->b", "a  ->b", "' a\t-> b '", "a\xc2\xa0->\n    b", "a->b\n- a -> b"}) {
    EXPECT_THAT(links(text), ElementsAre(Link{"a", "b"})) << text;
  }
  EXPECT_THAT(links("c-->a<->b"), ElementsAre(Link{"c-", "a"}, Link{"a", "b"}, Link{"b", "a"}));
  EXPECT_THAT(links("operator -> a"), ElementsAre(Link{"operator", "a"}));
}

TEST(Reader, ReportsEveryProblemInTheFilesOrder) {
  EXPECT_EQ(Bad("lead: codr\n"
                "agents:\n"
                "  coder: {restart: on_failure}\n"
                "queues: {jobs: {leas: 1s}}\n"
                "links: [coder -> jbos]\n"),
            "1:7: unknown agent \"codr\" (did you mean coder?); the choices are: coder\n"
            "3:20: restart: \"on_failure\" is not a choice (did you mean on-failure?); the "
            "choices are: never, on-failure, always\n"
            "4:17: unknown key \"leas\" (did you mean lease?); the keys here are: attempts, "
            "backoff, lease\n"
            "5:18: unknown name \"jbos\" (did you mean jobs?); the choices are: coder, jobs, "
            "operator");
}

TEST(Reader, RefusesBadNames) {
  ExpectRefused({
      {"", "1:1: expected a topology"},
      {"name: x", "1:1: a topology needs at least one agent"},
      {"agents: [9a]", "1:10: \"9a\" is not a valid name"},
      {"agents: [\"a\\e\"]", "1:10: \"a\\x1b\" is not a valid name"},
      {"agents: [operator]", "1:10: the name \"operator\" is reserved"},
      {"agents: [a]\nboards: [a]", "2:10: \"a\" is already the name of an agent"},
      {"agents: [a]\nqueues: [q]\nlead: q", "3:7: the lead must be an agent"},
      {"agents: [a]\nname: ../x", "2:7: \"../x\" is not a valid name"},
      {"agents: [a]\ntopics: {t: {x: 1}}", "2:14: unknown key \"x\"; there are no options"},
      {"agents: [a]\nbudget: {chain: 0}", "2:17: chain: expected a whole number from 1"},
  });
}

TEST(Reader, RefusesBadAgents) {
  const auto agent = [](const std::string& line) { return "agents:\n a:\n  " + line; };
  ExpectRefused({
      {agent("run: []"), "3:8: run: there is no program"},
      {agent("run: ''"), "3:8: run: the command is empty"},
      {agent("run: \"a\\0\""), "3:8: run: text cannot contain a NUL"},
      {agent("labels: [trusted]"), "3:12: labels: \"trusted\" is not a choice"},
      {agent("sandbox: dokcer"), "3:12: sandbox: \"dokcer\" is not a choice"},
      {agent("sandbox: {}"), "3:12: sandbox: \"kind\" is missing"},
      {agent("attempts: 0"), "3:13: attempts: expected a whole number from 1"},
      {agent("timeout: 0"), "3:12: timeout: expected at least 1ms"},
      {agent("timeout: soon"), "3:12: timeout: \"soon\" is not a duration"},
      {agent("fresh: maybe"), "3:10: fresh: expected true or false"},
      {agent("replicas: 0"), "3:13: replicas: at least 1"},
      {agent("replicas: 5..2"), "3:13: replicas: a range goes upward"},
      {agent("replicas: 1-4"), "3:13: replicas: expected a number"},
      {agent("replicas: 10001"), "3:13: a topology holds 10000 agents"},
      {agent("env: {Z: 1, A=B: 1}"), "3:15: env: \"A=B\" is not a variable name"},
      {agent("env: {AGENTLINK_NAME: b}"), "3:9: env: AGENTLINK_NAME cannot be set"},
      {agent("env: {A: null}"), "3:12: A: expected a value"},
      {agent("env: [A=1]"), "3:8: env: expected a map"},
      {agent("files: a.py"), "3:10: files: expected a list"},
      {agent("files: [~x/y]"), "3:11: files: ~ stands only for your own home"},
      {agent("files: [{from: a, to: b/../../c}]"), "3:25: files: \"../c\" is not in /workspace"},
      {agent("files: [{from: a, to: /etc/a}]"), "3:25: files: \"/etc/a\" is not in /workspace"},
      {agent("files: [/x/a, /y/a]"), "3:17: files: /x/a and /y/a would both be /workspace/a"},
      {agent("mounts: [{from: a}]"), "3:12: mounts: \"to\" is missing"},
      {agent("mounts: [{from: a, to: b}]"), "3:26: mounts: \"b\" must be an absolute path"},
      {agent("mounts: [{from: a, to: /b}, {from: c, to: /b/}]"), "3:45: mounts: something is"},
      {"defaults: {keep: x}\nagents: {a: {keep: never}}", "1:18: keep: \"x\" is not a choice"},
      {"defaults: {keep: x}\nagents: [a, b]", "1:18: keep: \"x\" is not a choice"},
  });
  for (const std::string to : {"/", "//", "/proc", "//proc/1", "/x/../dev/shm", "/run", "/usr",
                               "/run/bulkhead/bin", "/workspace", "/workspace/x", "/home"}) {
    EXPECT_THAT(Bad(agent("mounts: [{from: a, to: " + to + "}]")), HasSubstr("would disturb"))
        << to;
  }
  EXPECT_EQ(Bad(agent("mounts: [{from: a, to: /devices}]")), "accepted");
}

TEST(Reader, RefusesBadLinks) {
  const auto link = [](const std::string& text) {
    return "{agents: [a, b], queues: [q], topics: [t], links: [\n" + text + "]}";
  };
  ExpectRefused({
      {link("a <- b"), "2:1: links: expected names joined by -> or <->"},
      {link("a -> "), "2:5: links: expected one name on each side"},
      {link("a -> b q"), "2:6: links: expected one name on each side"},
      {link("'a -> b.1'"), "2:7: \"b.1\" is one instance; write b"},
      {link("q -> t"), "2:1: q -> t joins a queue to a topic"},
      {link("{a -> b: {replies: false}}"), "2:1: links: a link with options is written"},
      {link("{from: a}"), "2:1: links: \"to\" is missing"},
      {link("{from: q, to: a, max_size: 1}"), "2:8: q -> a takes no options"},
      {link("{from: a, to: operator, artifacts: false}"), "2:8: a -> operator takes no options"},
      {link("{from: a, to: t, replies: false}"), "2:8: a -> t cannot take `replies`"},
      {link("a -> b, {from: a, to: b, replies: false}"), "2:16: a -> b is declared earlier"},
      {link("{from: a, to: b, approve: true, ports: 80}"), "2:8: a -> b cannot take both"},
      {link("{from: a, to: b, accept_risk: no}"), "2:31: accept_risk: expected the reason"},
  });
}

TEST(Reader, KeepsToItsLimits) {
  EXPECT_THAT(Bad("agents: [a]", {.topology = 10}), HasSubstr("limits.topology"));
  EXPECT_THAT(Bad("agents: [a, b, c]", {.agents = 2}), HasSubstr("1:16: a topology holds 2"));

  std::string agents = "agents: [a";
  for (int i = 1; i < 10'000; ++i) agents += ", a" + std::to_string(i);
  agents += "]\n";
  EXPECT_EQ(Good(agents).agents.size(), 10'000);
  EXPECT_THAT(Bad(agents + "defaults: {run: " + std::string(100'000, 'x') + "}"),
              HasSubstr("copied to 10000 agents"));
  std::string links = "links:\n";
  for (int i = 0; i < 20'000; ++i) links += "- a -> b" + std::to_string(i) + "\n";
  EXPECT_THAT(Bad(agents + links), testing::EndsWith("stopped after 200 problems"));
}

TEST(Reader, ChecksTheHostOnlyWhenAsked) {
  std::string folder = fs::temp_directory_path() / "topology-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  folder = fs::canonical(folder);
  std::ofstream(folder + "/t.yaml") << "agents:\n"
                                       "  a: {files: [t.yaml, gone.py, {from: t.yaml, to: .}]}\n"
                                       "  b: {mounts: [{from: lost, to: /data}]}\n";
  const Result<Source> source = LoadSource(folder + "/./t.yaml", {});
  ASSERT_TRUE(source);
  EXPECT_TRUE(Read(*source, {}));
  EXPECT_THAT(
      ReadAndCheckHost(*source, {}).error().message,
      AllOf(HasSubstr("t.yaml:2:23: files of agent a: " + folder + "/gone.py does not exist"),
            HasSubstr("t.yaml:2:51: files of agent a: a file cannot be /workspace itself"),
            HasSubstr("t.yaml:3:23: mounts of agent b: " + folder + "/lost does not exist")));
  EXPECT_THAT(LoadSource(folder, {}).error().message, HasSubstr("is a folder"));
  EXPECT_EQ(LoadSource(folder + "/t.yaml", {.topology = 9}).error().code, Code::kTooLarge);
  fs::remove_all(folder);
}

TEST(Checks, NeedNoFile) {
  const std::vector<Flaw> flaws =
      Check({.name = "t", .agents = {{"a"}}, .links = {{"a", "b"}}}, {});
  ASSERT_EQ(flaws.size(), 1);
  EXPECT_EQ(flaws[0].place, (TopologyLocation{TopologyLocation::Part::kLinkTo, 0}));
}

TEST(Flows, ShowEveryArrowAndWhatComesFromTheHost) {
  const Topology team = Good(kTeam);
  EXPECT_THAT(
      ListFlows(team),
      AllOf(HasSubstr("planner  agent, lead, local: no sandbox\n"),
            HasSubstr("news     topic, no link leads out of it\n"), HasSubstr("  jobs -> coder\n"),
            HasSubstr("coder -> planner  no replies, no artifacts, at most 4 KiB\n"),
            HasSubstr("/home/user/sets read-only at /data\n")));
  const Topology small = Good("agents: [end]\nqueues: [q]\nlinks: [q -> end -> operator]");
  EXPECT_EQ(MermaidGraph(small),
            "flowchart LR\n  n0[\"end<br>idle\"]\n  n1[[\"q\"]]\n  n2([\"operator\"])\n"
            "  n1 --> n0\n  n0 --> n2\n");
  EXPECT_THAT(DotGraph(team), HasSubstr("\"coder\" -> \"planner\" [label=\"no replies, "));
}

}  // namespace
}  // namespace bulkhead::topologies
