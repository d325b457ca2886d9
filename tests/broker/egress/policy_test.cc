// The decisions, as pure functions. Nothing here opens a socket or looks up a name.

#include "broker/egress/policy.h"

#include <gmock/gmock.h>

#include "broker/egress/mask.h"
#include "broker/egress/rewrite.h"

namespace bulkhead::egress {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using topologies::Service;
using topologies::Topology;

// The agent `a` is linked to every service.
Topology Linking(std::vector<Service> services) {
  Topology topology{.agents = {{.name = "a"}, {.name = "b"}}, .services = std::move(services)};
  for (const Service& service : topology.services) topology.links.push_back({"a", service.name});
  return topology;
}

NetworkPlan PlanOf(const Topology& topology, size_t agent = 0) {
  return *PlanFor(topology, topology.agents[agent], "s/a");
}

Service Model() {
  return {.name = "model",
          .url = topologies::Url{.origin = {"model.test", 443}, .path = "/v1"},
          .url_env = "URL",
          .key_env = "KEY",
          .headers = {{"x-api-key", "Bearer ", "KEY"}}};
}

// "" if the proxy allows it.
std::string Denial(const NetworkPlan& plan, std::string_view authority,
                   std::string_view address = "") {
  const auto endpoint = ParseAuthority(authority, 443);
  if (!endpoint) return "invalid";
  return Judge(plan, ServicePort{}, *endpoint, Address::Parse(address)).denial.value_or("");
}

TEST(NetworkPlan, IsEmptyWithoutServices) {
  EXPECT_THAT(PlanOf(Linking({})).ports(), IsEmpty());
  EXPECT_THAT(PlanOf(Linking({})).env, IsEmpty());
}

TEST(NetworkPlan, DoesNotChangeWithUnrelatedServicesOrTheLastHostsLink) {
  Topology topology = Linking({Model(), {.name = "web", .hosts = {{"a.test"}}}});
  const NetworkPlan before = PlanOf(topology);
  EXPECT_THAT(before.env.at("URL"), testing::MatchesRegex("http://127.0.0.1:[0-9]+/v1"));
  EXPECT_EQ(before.env.at("KEY"), kPlaceholderKey);
  EXPECT_EQ(before.env.at("http_proxy"), before.env.at("HTTPS_PROXY"));

  topology.services.insert(topology.services.begin(), Model())->name = "another";
  topology.links.back() = {"b", "another"};
  EXPECT_EQ(PlanOf(topology).env, before.env);
  EXPECT_EQ(PlanOf(topology).service_ports, before.service_ports);
}

TEST(NetworkPlan, AvoidsDeclaredPorts) {
  Topology topology = Linking({Model(), {.name = "web", .hosts = {{"a.test"}}}});
  const std::vector<uint16_t> chosen = PlanOf(topology).ports();
  topology.links.push_back({.from = "a", .to = "b", .ports = {chosen[0]}});
  topology.links.push_back({.from = "b", .to = "a", .ports = {chosen[1]}});
  const NetworkPlan plan = PlanOf(topology);
  EXPECT_EQ(plan.service_ports.size(), 3);
  EXPECT_EQ(plan.service_ports.at(chosen[0]).to, "b");
  EXPECT_THAT(plan.ports(), Not(Contains(chosen[1])));
}

TEST(NetworkPlan, RefusesTwoLinksOnOnePort) {
  const Topology topology = Linking({{.name = "one", .tcp = Endpoint{"one.test", 5432}},
                                     {.name = "two", .tcp = Endpoint{"two.test", 5432}}});
  EXPECT_THAT(PlanFor(topology, topology.agents[0], "").error().message,
              HasSubstr("both one and two, which need port 5432"));
}

TEST(NetworkPlan, GivesALocalAgentOnlyWhatTheHostLacks) {
  Topology topology = Linking({Model(),
                               {.name = "web", .hosts = {{"a.test"}}},
                               {.name = "db", .tcp = Endpoint{"localhost", 5432}}});
  topology.agents[0].sandbox = topologies::SandboxKind::kLocal;
  EXPECT_EQ(PlanOf(topology).service_ports.size(), 1);
  EXPECT_NE(PlanOf(topology).ports(), PlanFor(topology, topology.agents[0], "t/a")->ports());
}

TEST(Hosts, MatchWholeLabelsAndPorts) {
  const NetworkPlan plan = PlanOf(Linking(
      {{.name = "web", .hosts = {{"a.test"}, {"*.b.test"}, {"c.test", 8080}, {"::1", 81}}}}));
  for (const char* allowed : {"a.test", "A.Test.:80", "x.b.test", "x.y.b.test", "c.test:8080",
                              "[::1]:81", "[0:0::0001]:81"}) {
    EXPECT_EQ(Denial(plan, allowed), "") << allowed;
  }
  for (const char* denied : {"a.test:22", "x.a.test", "xa.test", "a.test.x", "b.test", "xb.test",
                             "c.test", "[::1]:80", "127.0.0.1:81"}) {
    EXPECT_THAT(Denial(plan, denied), HasSubstr("no service has")) << denied;
  }
  for (const char* invalid : {"",           ".b.test",       "a.test..",       "x..b.test",
                              "*.b.test",   "a.test@x.test", "x.test#.b.test", "x.test\\.b.test",
                              "%61.test",   "a.test:",       "a.test:0",       "a.test:65979",
                              "a.test:+80", "::1",           "[::1%lo]:81",    "[127.0.0.1]",
                              "127.1",      "0x7f.0.0.1",    "0177.0.0.1",     "2130706433",
                              "0x7f"}) {
    EXPECT_EQ(Denial(plan, invalid), "invalid") << invalid;
  }
}

TEST(Hosts, ADenialSaysWhatIsMissing) {
  const Topology topology = Linking({Model(), {.name = "web", .hosts = {{"a.test"}}}});
  EXPECT_THAT(Denial(PlanOf(topology, 1), "a.test"), HasSubstr("add `b -> web`"));
  EXPECT_THAT(Denial(PlanOf(topology), "model.test"), HasSubstr("is at $URL"));
  EXPECT_THAT(Denial(*PlanFor(topology, topologies::Template{.name = "t"}), "a.test"),
              HasSubstr("add web to the `links` of the template t"));
}

TEST(Guard, RefusesEveryFormOfARestrictedAddress) {
  const NetworkPlan plan = PlanOf(Linking({{.name = "web", .hosts = {{"a.test"}}}}));
  for (const std::string v4 :
       {"0.0.0.0", "10.255.0.1", "100.64.0.0", "100.127.255.255", "127.9.9.9", "169.254.1.1",
        "172.16.0.0", "172.31.255.255", "192.168.0.1", "224.0.0.1", "255.255.255.255"}) {
    for (const char* prefix : {"", "::ffff:", "64:ff9b::", "64:ff9b:1::", "::", "::ffff:0:"}) {
      EXPECT_THAT(Denial(plan, "a.test", prefix + v4), HasSubstr("`addresses: [")) << prefix << v4;
    }
  }
  for (const char* v6 : {"::", "::1", "fd00::1", "fe80::1", "ff02::1", "2002:a00:1::", "2001::1"}) {
    EXPECT_THAT(Denial(plan, "a.test", v6), HasSubstr("`addresses: [")) << v6;
  }
  for (const char* open : {"192.0.2.1", "100.63.255.255", "100.128.0.0", "172.15.255.255",
                           "172.32.0.0", "2001:db8::1", "64:ff9b::192.0.2.1"}) {
    EXPECT_EQ(Denial(plan, "a.test", open), "") << open;
  }
}

TEST(Guard, AllowsOnlyWhatTheSameServiceDeclares) {
  const NetworkPlan plan = PlanOf(Linking({
      {.name = "lan", .hosts = {{"a.test"}}, .addresses = {"10.1.0.0/17", "fd00::/8"}},
      {.name = "web", .hosts = {{"b.test"}, {"localhost"}, {"127.0.0.2", 81}}},
  }));
  EXPECT_EQ(Denial(plan, "a.test", "10.1.127.3"), "");
  EXPECT_EQ(Denial(plan, "a.test", "fd12::1"), "");
  EXPECT_EQ(Denial(plan, "127.0.0.2:81", "127.0.0.2"), "");
  EXPECT_NE(Denial(plan, "a.test", "10.1.128.0"), "");
  EXPECT_NE(Denial(plan, "b.test", "10.1.0.1"), "");
  EXPECT_NE(Denial(plan, "b.test", "127.0.0.2"), "");
  EXPECT_NE(Denial(plan, "localhost", "127.0.0.1"), "");
}

TEST(Guard, TakesAFakeIpForANameThatTheTopologySpellsOut) {
  const NetworkPlan plan = PlanOf(Linking({{.name = "web", .hosts = {{"a.test"}, {"*"}}}}));
  EXPECT_EQ(Denial(plan, "a.test", "198.19.0.7"), "");
  EXPECT_THAT(Denial(plan, "b.test", "198.19.0.7"), HasSubstr("[\"198.18.0.0/15\"]"));
  EXPECT_NE(Denial(plan, "198.19.0.7", "198.19.0.7"), "");
}

TEST(Guard, KeepsAWildcardFromTheMachinesOwnPublicAddress) {
  const NetworkPlan plan = PlanOf(Linking({{.name = "web", .hosts = {{"a.test"}, {"*"}}}}));
  const auto denial = [&](const char* host) {
    return Judge(plan, ServicePort{}, {host, 443}, Address::Parse("192.0.2.1"), /*is_own=*/true)
        .denial;
  };
  EXPECT_EQ(denial("a.test"), std::nullopt);
  EXPECT_THAT(denial("b.test").value_or(""), HasSubstr("the host's own address 192.0.2.1"));
  EXPECT_TRUE(denial("192.0.2.1"));
  EXPECT_TRUE(IsOfThisMachine(*Address::Parse("127.0.0.1")));
  EXPECT_FALSE(IsOfThisMachine(*Address::Parse("224.0.0.1")));
}

TEST(Guard, HoldsForAServiceWithEveryHost) {
  const NetworkPlan plan = PlanOf(Linking({{.name = "web", .hosts = {{"*"}}}}));
  EXPECT_EQ(Denial(plan, "a.test", "192.0.2.1"), "");
  EXPECT_EQ(Denial(plan, "192.0.2.1", "192.0.2.1"), "");
  EXPECT_NE(Denial(plan, "a.test:22"), "");
  EXPECT_NE(Denial(plan, "a.test", "10.0.0.1"), "");
  EXPECT_NE(Denial(plan, "10.0.0.1", "10.0.0.1"), "");
}

TEST(Guard, TakesLocalhostAsLoopbackForTcp) {
  const NetworkPlan plan = PlanOf(Linking({{.name = "db", .tcp = Endpoint{"localhost", 5432}}}));
  const ServicePort& service_port = plan.service_ports.at(5432);
  EXPECT_FALSE(Judge(plan, service_port, service_port.endpoint, Address::Parse("::1")).denial);
  EXPECT_TRUE(Judge(plan, service_port, service_port.endpoint, Address::Parse("10.0.0.1")).denial);
}

TEST(Rewrite, KeepsRequestsUnderItsPath) {
  const auto routed = [](const char* method, const char* target) {
    return RouteToUrl({.method = method, .target = target}, Model(), {{"KEY", "k"}}).ok();
  };
  for (const char* target : {"/v1", "/v1?a=/../b", "/v1/a..b/..c", "/v1/a%2Fb"}) {
    EXPECT_TRUE(routed("GET", target)) << target;
  }
  for (const char* target :
       {"/", "/v10", "/v1/..", "/v1/../x", "/v1/%2e%2E/x", "/v1/..%2fx", "/v1/%252e%252e/x",
        "/v1/a\\..\\..\\x", "/v1/..;/x", "//v1", "*", "http://model.test/v1"}) {
    EXPECT_FALSE(routed("GET", target)) << target;
  }
  EXPECT_FALSE(routed("TRACE", "/v1"));
}

TEST(Rewrite, RefusesASecretThatIsMissingOrWouldBreakTheHead) {
  const Head request{.method = "GET", .target = "/v1"};
  EXPECT_THAT(RouteToUrl(request, Model(), {}).error().message, HasSubstr("secret KEY"));
  EXPECT_THAT(RouteToUrl(request, Model(), {{"KEY", "hidden\r\nX: y"}}).error().message,
              Not(HasSubstr("hidden")));
}

TEST(Mask, HidesASecretWhereverTheStreamIsCut) {
  const std::string text = "sk-sk-12345678 and sk-123";
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    Mask mask({"sk-12345678"});
    const std::string first = mask.Apply(text.substr(0, cut), false);
    EXPECT_EQ(first + mask.Apply(text.substr(cut), true), "sk-*********** and sk-123");
  }
}

TEST(Parser, ReadsAChunkedRequestAByteAtATime) {
  Parser parser(Parser::Kind::kRequest);
  std::string input;
  std::string body;
  bool has_head = false;
  for (const char byte : std::string_view("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
                                          "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailing: x\r\n\r\n")) {
    ASSERT_FALSE(has_head && parser.done());
    input += byte;
    has_head = has_head || *parser.ParseHead(input);
    if (has_head) body += *parser.ParseBody(input);
  }
  EXPECT_TRUE(parser.done());
  EXPECT_EQ(body, "abc");
  EXPECT_THAT(parser.head().fields, ElementsAre(testing::Field(&Field::value, "chunked")));
}

}  // namespace
}  // namespace bulkhead::egress
