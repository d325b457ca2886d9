// Params, templates, services, and the agent keys that go with them.

#include <cstdlib>
#include <fstream>

#include "base/format.h"
#include "tests/topologies/reading.h"
#include "topologies/checks.h"
#include "topologies/endpoints.h"
#include "topologies/flows.h"
#include "topologies/model.h"

namespace bulkhead::topologies {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Kind = Base::Kind;
using Variables = std::map<std::string, std::string>;

constexpr const char* kTeamWithInputs = R"(
params: {branch: main, gcc: 12, repo: ., org: acme}
defaults: {limits: {memory: 512MiB, cpus: 0.5, disk: 2GiB}}
agents:
  coder:
    template: [tested, {param: gcc, prefix: "docker://gcc:"}]
    fresh: true
    user: root
    workspace: {from: {param: repo}, exclude: [data], include: .env}
    tools: [node, .venv, ~/bin/x]
    limits: {processes: 64, disk: null}
    idle: 5m
    env: {BRANCH: {param: branch}}
    secrets: {TOKEN: GIT_TOKEN, NPM: }
  web: {limits: null, workspace: ../site, secrets: [NPM]}
templates:
  tested: {from: python, setup: make}
  python: {from: ./root.tar, files: [r.txt], setup: [ls, [pip, install]], env: {A: b}, links: [pypi]}
services:
  pypi: {hosts: [PyPI.test, "*.files.test:8443"], addresses: [10.0.0.0/8]}
  db: {tcp: "127.0.0.1:5432"}
  my-model:
    url: https://model.test/v1/
    key_env: KEY
    headers: {Authorization: {secret: KEY, prefix: "Bearer "}, x-org: {param: org}, x-v: 1}
links: [coder -> my-model, coder -> db, {from: coder, to: web, ports: [81, 80, 81]}]
)";

Result<Topology> With(const std::string& text, Variables params) {
  Source source = SourceOf(text);
  source.params = std::move(params);
  return Read(source, {});
}

TEST(Inputs, FillAnAgent) {
  const Agent coder{.name = "coder",
                    .env = {{"BRANCH", "main"}},
                    .fresh = true,
                    .bases = {{Kind::kTemplate, "tested", "tested"},
                              {Kind::kRegistry, "docker://gcc:12", "docker://gcc:12"}},
                    .root = true,
                    .workspace = Workspace{"/teams/one", {"data"}, {".env"}},
                    .tools = {"node", "/teams/one/.venv", "/home/user/bin/x"},
                    .limits = {.memory = 512 * kMiB, .cpus = 0.5, .processes = 64},
                    .idle = 5min,
                    .secrets = {{"TOKEN", "GIT_TOKEN"}, {"NPM", "NPM"}}};
  const Agent web{
      .name = "web", .workspace = Workspace{"/teams/site"}, .secrets = {{"NPM", "NPM"}}};
  EXPECT_THAT(Good(kTeamWithInputs).agents, ElementsAre(coder, web));
}

TEST(Inputs, FillTemplatesServicesAndPorts) {
  const Topology team = Good(kTeamWithInputs);
  EXPECT_EQ(team.templates.at(1),
            (Template{.name = "python",
                      .from = {Kind::kPath, "/teams/one/root.tar", "./root.tar"},
                      .files = {{"/teams/one/r.txt", "r.txt"}},
                      .setup = {{"sh", "-c", "ls"}, {"pip", "install"}},
                      .env = {{"A", "b"}},
                      .links = {"pypi"}}));
  const Service pypi{.name = "pypi",
                     .hosts = {{"pypi.test"}, {"*.files.test", 8443}},
                     .addresses = {"10.0.0.0/8"}};
  const Service db{.name = "db", .tcp = Endpoint{"127.0.0.1", 5432}};
  const Service model{
      .name = "my-model",
      .url = Url{true, {"model.test", 443}, "/v1"},
      .url_env = "MY_MODEL_URL",
      .key_env = "KEY",
      .headers = {{"authorization", "Bearer ", "KEY"}, {"x-org", "acme"}, {"x-v", "1"}}};
  EXPECT_THAT(team.services, ElementsAre(pypi, db, model));
  EXPECT_THAT(team.links.at(2).ports, ElementsAre(80, 81));
}

TEST(Relations, FollowTemplatesLinksAndSecrets) {
  const Topology team = Good(kTeamWithInputs);
  const Base& tested = team.agents[0].bases[0];
  EXPECT_THAT(Lineage(team, tested), ElementsAre(&team.templates.at(1), &team.templates.at(0)));
  EXPECT_EQ(Lineage(team, tested).front()->from.where, "/teams/one/root.tar");
  EXPECT_EQ(Lineage(team, team.agents.at(1).bases[0]).size(), 0);
  EXPECT_EQ(team.agents.at(1).bases[0].kind, Kind::kHost);

  EXPECT_THAT(SecretsNeeded(team), ElementsAre("GIT_TOKEN", "KEY", "NPM"));
}

TEST(Params, TakeTheValuesGivenAsTheyAre) {
  const Result<Topology> team =
      With(kTeamWithInputs, {{"branch", "{a: $b}"}, {"gcc", "13"}, {"repo", "/r"}, {"org", ""}});
  ASSERT_TRUE(team) << team.error().message;
  EXPECT_EQ(team->agents[0].env.at("BRANCH"), "{a: $b}");
  EXPECT_EQ(team->agents[0].bases[1].where, "docker://gcc:13");
  EXPECT_EQ(team->agents[0].workspace->from, "/r");
  EXPECT_EQ(team->services[2].headers[1].value, "");
  EXPECT_EQ(With("params: [t]\nagents: {a: {template: {param: t}}}", {{"t", "host"}})->agents[0],
            Agent{"a"});
}

TEST(Params, AreCheckedLikeWhatIsWritten) {
  EXPECT_THAT(With(kTeamWithInputs, {{"brnch", "x"}}).error().message,
              HasSubstr("--param names an unknown param \"brnch\" (did you mean branch?)"));
  EXPECT_THAT(With(kTeamWithInputs, {{"org", "a\r\nb: c"}}).error().message,
              HasSubstr("a line break"));
  EXPECT_THAT(With(kTeamWithInputs, {{"branch", "\xff"}}).error().message, HasSubstr("not UTF-8"));
  EXPECT_THAT(With(kTeamWithInputs, {{"repo", ""}}).error().message,
              HasSubstr("the path is empty"));
  EXPECT_THAT(With("params: [p]\ndefaults: {env: {A: {param: p}}}\nagents: [a, b, c]",
                   {{"p", std::string(5 * kMiB, 'x')}})
                  .error()
                  .message,
              HasSubstr("limits.topology"));
  ExpectRefused({
      {"params: {p: }\nagents: {a: {workspace: {param: p}}}",
       "1:10: params: p has no default; give it with --param p=VALUE"},
      {"agents: {a: {env: {A: {param: p}}}}", "1:31: param: unknown param \"p\"; declare it"},
      {"params: {p: 1}\nagents: {a: {replicas: {param: p}}}", "2:24: replicas: expected a number"},
  });
  EXPECT_THAT(Bad("agents: {a: {run: {param: p}}}"), HasSubstr("a param stands only in env"));
}

TEST(Templates, ComeFromPathsAndImages) {
  const std::pair<std::string, std::string> cases[] = {{"/r", "/r"},
                                                       {"../r/", "/teams/r"},
                                                       {"~/r.tar", "/home/user/r.tar"},
                                                       {"rootfs:a:b", "/teams/one/a:b"},
                                                       {"oci:i", "/teams/one/i"},
                                                       {"oci-archive:/i.tar", "/i.tar"}};
  for (const auto& [written, where] : cases) {
    EXPECT_THAT(Good("agents: {a: {template: '" + written + "'}}").agents[0].bases,
                ElementsAre(Base{Kind::kPath, where, written}));
  }
  EXPECT_EQ(Good("agents: {a: {template: 'docker-archive:i.tar:gcc:12'}}").agents[0].bases[0].tag,
            "gcc:12");
}

TEST(Templates, RefuseWhatCannotBeBaked) {
  const auto templates = [](const std::string& text) {
    return "agents: [a]\ntemplates:\n " + text;
  };
  ExpectRefused({
      {templates("t: {from: t}"), "3:12: from: templates form a cycle, t from t;"},
      {templates("u: {from: t}\n t: {from: u}\n s: {from: t}"),
       "4:12: from: templates form a cycle, t from u from t;"},
      {templates("t: {from: hots}"), "3:12: unknown template \"hots\" (did you mean host?)"},
      {templates("t: {from: 'gcc:12'}"),
       "3:12: from: \"gcc:12\" is not a template's name; write docker://gcc:12"},
      {templates("t: {from: 'docker://a b'}"), "3:12: from: \"docker://a b\" does not name"},
      {templates("host:"), "3:2: the template \"host\" is built in"},
      {templates("../t:"), "3:2: \"../t\" is not a valid name"},
      {templates("t: {links: [a]}"), "3:14: unknown service \"a\"; none is declared"},
      {templates("t: {setup: ['']}"), "3:14: setup: the command is empty"},
      {templates("t: {env: {1: a}}"), "3:12: env: \"1\" is not a variable name"},
      {templates("t: {files: [{from: a, to: /b}]}"), "3:28: files: \"/b\" is not in /workspace"},
  });
  std::string chain = "t0:";
  for (int i = 1; i < 16; ++i) chain += Format("\n t{}: {{from: t{}}}", i, i - 1);
  EXPECT_EQ(Bad(templates(chain)), "accepted");
  EXPECT_THAT(Bad(templates(chain + "\n t16: {from: t15}")), HasSubstr("more than 16 templates"));
}

TEST(Inputs, RefuseBadAgents) {
  const auto agent = [](const std::string& line) { return "agents:\n a:\n  " + line; };
  ExpectRefused({
      {agent("template: [host, ./r]"), "3:20: template: only an agent with `fresh: true`"},
      {agent("template: []"), "3:13: template: the list is empty"},
      {agent("template: python"), "3:13: unknown template \"python\""},
      {agent("user: 1000"), "3:9: user: \"1000\" is not a choice"},
      {agent("workspace: {exclude: [a]}"), "3:14: workspace: \"from\" is missing"},
      {agent("limits: {memory: 512}"), "3:20: memory: expected at least 1 MiB"},
      {agent("limits: {cpus: nan}"), "3:18: cpus: expected a number from 0.01"},
      {agent("limits: {cpus: 500m}"), "3:18: cpus: expected a number from 0.01"},
      {agent("limits: {cpu: 1}"), "3:12: unknown key \"cpu\" (did you mean cpus?)"},
      {agent("secrets: [AGENTLINK_NAME]"), "3:13: secrets: AGENTLINK_NAME cannot be set"},
      {agent("secrets: [A]\n  env: {A: 1}"), "3:13: A is in both `env` and `secrets`"},
  });
  EXPECT_THAT(Bad(agent("env: {A: {secret: A}}")), HasSubstr("an agent's `secrets`"));
}

TEST(Services, RefuseWhatTheyCouldNotKeep) {
  const auto service = [](const std::string& text) {
    return "agents: [a]\nservices:\n s: " + text;
  };
  const auto headers = [&](const std::string& text) {
    return service("{url: 'https://m.test', headers: {\n   " + text + "}}");
  };
  ExpectRefused({
      {service("{}"), "3:2: services: s needs exactly one of hosts, tcp and url, and has none"},
      {service("{hosts: [h], tcp: 'h:1'}"), "3:2: services: s needs exactly one"},
      {service("{hosts: []}"), "3:13: hosts: name at least one host"},
      {service("{hosts: [h], key_env: K}"), "3:27: key_env: only a service with a `url`"},
      {service("{tcp: 5432}"), "3:11: tcp: write a host and a port"},
      {service("{url: 'http://h', url_env: K, key_env: K}"), "3:44: key_env: K is url_env too"},
      {headers("a: \"x\\r\\ny: z\""), "4:4: headers: the value of a has a line break"},
      {headers("a: {secret: K, prefix: \"\\n\"}"), "4:4: headers: the value of a has a line"},
      {headers("'a b': x"), "4:4: headers: \"a b\" is not a header's name"},
      {headers("Host: x"), "4:4: headers: host belongs to the connection"},
      {headers("a: x, A: y"), "4:10: headers: a is set twice"},
      {"agents: [a]\nservices: {a: {hosts: h}}", "2:12: \"a\" is already the name of an agent"},
  });
  EXPECT_THAT(Bad(service("{hosts: [*.pypi.test]}")), HasSubstr("quote text that starts with *"));
  for (const std::string& text :
       {headers("a: {secret: sk-hunter2}"), service("{url: 'https://u:hunter2@h'}"),
        service("{url: 'https://h/?key=hunter2'}"), service("{tcp: 'postgres://u:hunter2@h:1'}"),
        std::string("agents: {a: {secrets: {K: sk-hunter2}}}"),
        std::string("agents: {a: {secrets: [K=hunter2]}}")}) {
    EXPECT_THAT(Bad(text), AllOf(Not("accepted"), Not(HasSubstr("hunter2")))) << text;
  }
}

TEST(Services, GiveEachPortAndVariableOneUse) {
  const auto links = [](const std::string& text) {
    return "{agents: {a: , b: , c: {env: {M_URL: x, https_proxy: y}}, many: {replicas: 2}},"
           " queues: [q], services: {db: {tcp: 'x:1'}, other: {tcp: 'y:1'}, m: {url: 'http://m'},"
           " n: {url: 'http://n', url_env: M_URL}, h: {hosts: h}, i: {hosts: i}}, links: [\n" +
           text + "]}";
  };
  ExpectRefused({
      {links("a -> db, a -> other"),
       "2:15: port 1 on the loopback of a would be both the service db and the service other"},
      {links("a -> db, {from: a, to: b, ports: 1}"), "2:24: port 1 on the loopback of a"},
      {links("b -> db, {from: a, to: b, ports: 1}"), "2:24: port 1 on the loopback of b"},
      {links("a -> m, a -> n"), "2:14: a would have M_URL set by both the service m and"},
      {links("c -> m"), "2:6: c would have M_URL set by both its `env` and the service m"},
      {links("c -> h"), "2:6: c would have https_proxy set by both"},
      {links("a <-> db"), "2:7: db -> a leads out of a service"},
      {links("q -> db"), "2:1: q -> db starts at a queue"},
      {links("operator -> db"), "2:1: operator -> db starts at the operator"},
      {links("{from: a, to: db, ports: 2}"), "2:8: a -> db takes no options"},
      {links("{from: a, to: q, ports: 2}"), "2:8: a -> q cannot take `ports`"},
      {links("{from: a, to: many, ports: 2}"), "2:15: `ports` leads to one lasting sandbox"},
      {links("{from: a, to: a, ports: 2}"), "2:15: a reaches its own ports"},
      {links("{from: a, to: b, ports: 65536}"), "2:25: ports: expected a whole number"},
  });
  EXPECT_EQ(Bad(links("a -> db, a -> db, c -> other, a -> h, a -> i, {from: a, to: b, ports: 2},"
                      "{from: many, to: b, ports: 2}")),
            "accepted");
}

TEST(Services, WarnOfASecretSentInTheClear) {
  const auto warnings = [](const std::string& url) {
    return Warnings(
        Good("agents: [a]\nservices: {m: {url: '" + url + "', headers: {k: {secret: K}}}}"));
  };
  for (const char* url : {"http://m.test", "http://127.m.test"}) {
    EXPECT_THAT(warnings(url), ElementsAre(HasSubstr("unencrypted"))) << url;
  }
  for (const char* url :
       {"https://m.test", "http://127.0.0.1:1", "http://[::1]", "ws://localhost"}) {
    EXPECT_THAT(warnings(url), IsEmpty()) << url;
  }
}

TEST(Endpoints, HaveOneSpelling) {
  for (const auto& [text, spelt] : {std::pair("A.Test.", "a.test"),
                                    {"*", "*"},
                                    {"*:22", "*:22"},
                                    {"0:0::1", "[::1]"},
                                    {"[::1]:80", "[::1]:80"},
                                    {"a_b:1", "a_b:1"}}) {
    EXPECT_EQ(ToString(*ParseHost(text)), spelt);
  }
  for (const char* text :
       {"", ":1", "a:", "a:0", "a:65536", ".a", "a..b", "a.*", "*a.b", "*.", "-a", "a b", "é.test",
        "127.1", "0x7f000001", "https://a", "a/b", "[::1"}) {
    EXPECT_FALSE(ParseHost(text)) << text;
  }
  EXPECT_EQ(*ParseUrl("HTTP://[::1]/"), (Url{false, {"::1", 80}, ""}));
  EXPECT_EQ(ToString(*ParseUrl("wss://A:443/B%20c")), "https://a/B%20c");
  for (const char* text : {"a.test", "ftp://a", "http://", "http://*.a", "http://a/b c",
                           "http://a/b/..", "http://a#b"}) {
    EXPECT_FALSE(ParseUrl(text)) << text;
  }
  EXPECT_EQ(*ParseAddressRange("FD00:0::/8"), "fd00::/8");
  for (const char* text : {"localhost", "10.0.0.0/33", "10/8", "10.0.0.0/"}) {
    EXPECT_FALSE(ParseAddressRange(text)) << text;
  }
}

TEST(Inputs, MustBeOnTheHost) {
  std::string folder = fs::temp_directory_path() / "topology-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::ofstream(folder + "/t.yaml") << "agents: {a: {workspace: t.yaml, tools: [node, ./v]}}\n"
                                       "templates: {t: {from: ./r.tar, files: [f]}}\n";
  EXPECT_THAT(
      ReadAndCheckHost(*LoadSource(folder + "/t.yaml", {}), {}).error().message,
      AllOf(HasSubstr(":1:25: workspace of agent a: "), HasSubstr("is not a folder"),
            HasSubstr(":1:47: tools of agent a: "), HasSubstr(":2:23: from of template t: "),
            HasSubstr(":2:40: files of template t: "), Not(HasSubstr("node"))));
  fs::remove_all(folder);
}

TEST(Flows, ShowTheNetworkAndWhoCanReadEachSecret) {
  const Topology team = Good(kTeamWithInputs);
  EXPECT_THAT(
      ListFlows(team, {{"coder", {"/opt/\x1b"}}}),
      AllOf(HasSubstr("coder            my-model: https://model.test/v1, as $MY_MODEL_URL\n"),
            HasSubstr("template python  pypi: pypi.test, *.files.test:8443, which may be at"),
            HasSubstr("KEY        in the header authorization to my-model, outside"),
            HasSubstr("GIT_TOKEN  readable by coder, as $TOKEN\n"), HasSubstr("port 80, port 81\n"),
            HasSubstr("user root, memory 512 MiB, cpus 0.5"),
            HasSubstr("/teams/site copied to /workspace"), HasSubstr("/opt/\\x1b\n")));
  EXPECT_THAT(DotGraph(team), HasSubstr("\"db\" [shape=parallelogram"));
  EXPECT_THAT(MermaidGraph(team), HasSubstr("n3[/\"db\"/]"));
}

}  // namespace
}  // namespace bulkhead::topologies
