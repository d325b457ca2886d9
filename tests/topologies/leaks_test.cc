#include "topologies/leaks.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/format.h"
#include "tests/topologies/reading.h"
#include "topologies/cycles.h"

namespace bulkhead::topologies {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using NameSet = std::set<std::string>;

NameSet Leaking(const Topology& topology) {
  NameSet names;
  for (const Leak& leak : FindLeaks(topology)) names.insert(leak.name);
  return names;
}

std::string TeamWith(std::string_view links) {
  return Format(
      "agents: {{vault: {{labels: private}}, clerk: {{}}, scout: {{}}}}\n"
      "queues: [q]\ntopics: [t]\nboards: [b]\n"
      "services: {{web: {{hosts: a.org}}, model: {{hosts: b.org, labels: trusted}}}}\n"
      "links: [scout -> web, {}]",
      links);
}

TEST(Leaks, AreFoundInEveryChannel) {
  for (const auto& [links, path] : std::map<std::string, std::string>{
           {"vault -> clerk -> scout", "vault -> clerk -> scout"},
           {"scout -> vault", "vault -reply-> scout"},
           {"{from: scout, to: vault, approve: true}", "vault -reply-> scout"},
           {"{from: scout, to: vault, replies: false, ports: 80}", "vault -port-> scout"},
           {"vault -> q -> scout", "vault -> q -> scout"},
           {"scout -> q -> vault", "vault -reply-> q -reply-> scout"},
           {"vault -> t -> scout", "vault -> t -> scout"},
           {"vault -> b, scout -> b", "vault -write-> b -read-> scout"}}) {
    const std::vector<Leak> leaks = FindLeaks(Good(TeamWith(links)));
    ASSERT_EQ(leaks.size(), 1) << links;
    EXPECT_EQ(leaks[0].private_path, path);
  }
}

TEST(Leaks, AreNotFoundWhereNothingFlows) {
  for (const char* links :
       {"{from: scout, to: vault, replies: false}", "{from: vault, to: scout, approve: true}",
        "{from: vault, to: scout, accept_risk: only a count}", "scout -> t -> vault",
        "scout -> b -> vault", "q -> vault, q -> scout", "vault -> q -> clerk, vault -> model",
        "vault -> operator -> scout", "vault -> model, scout -> model"}) {
    EXPECT_THAT(Leaking(Good(TeamWith(links))), IsEmpty()) << links;
  }
}

TEST(Leaks, StopANewSessionButNotAStoredOne) {
  const Source source = SourceOf(TeamWith("vault -> clerk -> scout"));
  EXPECT_TRUE(Read(source, {}));
  const Result<Topology> refused = ReadAndCheckHost(source, {});
  ASSERT_FALSE(refused);
  EXPECT_THAT(refused.error().message, HasSubstr("team.yaml:1:47: leak: scout"));
}

// The oracle. It knows agents and not channels: who can tell whom, a pair at a time.
class Oracle {
 public:
  explicit Oracle(const Topology& topology) : topology_(topology) {}

  NameSet Leaking() const {
    const NameSet secret = Knowing([](const Labels& labels, bool) { return labels.is_private; });
    const NameSet swayed = Knowing([](const Labels& labels, bool service) {
      return service ? !labels.trusted : labels.untrusted;
    });
    NameSet leaking;
    for (const Service& service : topology_.services) {
      for (const std::string& name : secret) {
        if (!service.labels.trusted && swayed.contains(name) && Uses(name, service)) {
          leaking.insert(name);
        }
      }
    }
    return leaking;
  }

 private:
  const Link* Find(const std::string& from, const std::string& to) const {
    for (const Link& link : topology_.links) {
      if (link.from == from && link.to == to && !link.accept_risk) return &link;
    }
    return nullptr;
  }
  bool Sends(const std::string& from, const std::string& to) const {
    return Find(from, to) != nullptr && !Find(from, to)->approve;
  }
  bool HearsBack(const std::string& from, const std::string& to) const {
    const Link* link = Find(from, to);
    return link != nullptr && (link->replies || !link->ports.empty());
  }
  bool Uses(const std::string& name, const Service& service) const {
    if (name != "template base") return Find(name, service.name) != nullptr;
    return std::ranges::count(topology_.templates[0].links, service.name) > 0;
  }

  bool Tells(const std::string& a, const Agent& listener) const {
    const std::string& b = listener.name;
    if (a == "template base") return listener.bases[0].kind == Base::Kind::kTemplate;
    bool tells = Sends(a, b) || HearsBack(b, a);
    for (const Queue& queue : topology_.queues) {
      tells |= Sends(a, queue.name) && Sends(queue.name, b);
      tells |= HearsBack(b, queue.name) && Sends(queue.name, a);
    }
    for (const std::string& topic : topology_.topics) tells |= Sends(a, topic) && Sends(topic, b);
    for (const std::string& board : topology_.boards) {
      tells |= Sends(a, board) && (Sends(board, b) || Sends(b, board));
    }
    return tells;
  }

  NameSet Knowing(bool (*is_source)(const Labels&, bool service)) const {
    NameSet knowing;
    for (const Agent& agent : topology_.agents) {
      if (is_source(agent.labels, false)) knowing.insert(agent.name);
    }
    for (const Service& service : topology_.services) {
      if (!is_source(service.labels, true)) continue;
      if (Uses("template base", service)) knowing.insert("template base");
      for (const Agent& agent : topology_.agents) {
        if (Uses(agent.name, service)) knowing.insert(agent.name);
      }
    }
    for (NameSet before; before != knowing;) {
      before = knowing;
      for (const std::string& name : before) {
        for (const Agent& agent : topology_.agents) {
          if (!knowing.contains(agent.name) && Tells(name, agent)) knowing.insert(agent.name);
        }
      }
    }
    return knowing;
  }

  const Topology& topology_;
};

Topology RandomTopology(uint32_t seed) {
  std::mt19937 random(seed);
  const auto one_in = [&](uint32_t n) { return random() % n == 0; };
  Topology made{.name = "random", .queues = {{"q"}}, .topics = {"t"}, .boards = {"b"}};
  made.templates = {{.name = "base"}};
  std::vector<std::string> names = {"q", "t", "b", "s0", "s1"};
  for (const std::string name : {"s0", "s1"}) {
    made.services.push_back({.name = name, .hosts = {{name + ".org"}}});
    made.services.back().labels = {.is_private = one_in(6), .trusted = one_in(3)};
    if (one_in(4)) made.templates[0].links.push_back(name);
  }
  for (uint32_t i = 0, count = 2 + random() % 5; i < count; ++i) {
    Agent& agent = made.agents.emplace_back(Agent{.name = Format("a{}", i)});
    agent.labels = {.is_private = one_in(4), .untrusted = one_in(4)};
    if (one_in(4)) agent.bases = {{Base::Kind::kTemplate, "base", "base"}};
    names.push_back(agent.name);
  }
  for (const std::string& from : names) {
    for (const std::string& to : names) {
      if (from[0] == 's' || (from[0] != 'a' && to[0] != 'a') || !one_in(5)) continue;
      Link& link = made.links.emplace_back(Link{from, to});
      if (one_in(10)) link.accept_risk = "why not";
      if (from[0] != 'a' || to == "b" || to[0] == 's') continue;
      link.replies = to == "t" || one_in(2);
      link.approve = one_in(4);
      if (to[0] == 'a' && to != from && !link.approve && one_in(6)) link.ports = {80};
    }
  }
  for (size_t i = 0; Link & link : made.links) {
    if (!link.ports.empty()) link.ports = {static_cast<uint16_t>(2000 + i++)};
  }
  return made;
}

void Apply(const LinkChange& cut, Topology& topology) {
  if (cut.arrow.from == "template base") {
    ASSERT_EQ(std::erase(topology.templates[0].links, cut.arrow.to), 1);
    return;
  }
  const auto link = std::ranges::find_if(topology.links, [&](const Link& one) {
    return one.from == cut.arrow.from && one.to == cut.arrow.to;
  });
  ASSERT_NE(link, topology.links.end());
  if (cut.fix == LinkFix::kApprove) link->approve = true;
  if (cut.fix == LinkFix::kNoReplies) link->replies = false;
  if (cut.fix == LinkFix::kRemove) topology.links.erase(link);
}

TEST(Leaks, AgreeWithBruteForceAndEveryRemedyCuts) {
  size_t clean = 0;
  size_t compound = 0;
  std::set<LinkFix> closures;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    const Topology topology = RandomTopology(seed);
    ASSERT_THAT(Check(topology, {}), IsEmpty());
    ASSERT_EQ(Leaking(topology), Oracle(topology).Leaking());
    clean += Leaking(topology).empty();
    for (const Leak& leak : FindLeaks(topology)) {
      ASSERT_FALSE(leak.remedies.empty());
      compound += leak.remedies.size() == 2 && leak.remedies[0].size() > 1;
      for (const std::vector<LinkChange>& remedy : leak.remedies) {
        Topology mended = topology;
        for (const LinkChange& cut : remedy) Apply(cut, mended);
        for (const LinkChange& cut : remedy) closures.insert(cut.fix);
        ASSERT_THAT(Check(mended, {}), IsEmpty()) << Explain(leak);
        ASSERT_FALSE(Oracle(mended).Leaking().contains(leak.name)) << Explain(leak);
      }
    }
  }
  EXPECT_GT(clean, 200);
  EXPECT_LT(clean, 800);
  EXPECT_GT(compound, 10);
  EXPECT_EQ(closures.size(), 3);
}

TEST(Leaks, AreExplainedBrieflyAmongTenThousandAgents) {
  constexpr size_t kAgents = 10'000;
  Topology ring{.services = {{.name = "web"}}};
  for (size_t i = 0; i < kAgents; ++i) {
    ring.agents.push_back({.name = Format("a{}", i), .labels = {.is_private = i == 0}});
    ring.links.push_back({Format("a{}", i), Format("a{}", (i + 1) % kAgents), false});
    if (i >= kAgents / 2) ring.links.push_back({Format("a{}", i), "web"});
  }
  const std::vector<Leak> leaks = FindLeaks(ring);
  ASSERT_EQ(leaks.size(), kAgents / 2);
  EXPECT_THAT(leaks[0].private_path, HasSubstr("a6 (4988 more) -> a4995"));
  EXPECT_LT(Explain(leaks[0]).size(), 2000);
  EXPECT_THAT(CycleWarnings(ring), ElementsAre(HasSubstr("a11 -> (9988 more) -> a0 has no")));
}

TEST(Cycles, AreThoseThatNothingBounds) {
  const auto cycles = [](std::string_view top, std::string_view a, std::string_view links) {
    return UnboundedCycles(
        Good(Format("{}\nagents: {{a: {{{}}}, b: {{}}, c: {{}}}}\nqueues: [q]\nlinks: [{}]\n"
                    "services: {{m: {{url: 'https://a.org', meter: openai}}}}",
                    top, a, links)));
  };
  EXPECT_THAT(cycles("", "", "a -> q -> b -> a -> c -> c"),
              ElementsAre(ElementsAre("a", "q", "b", "a"), ElementsAre("c", "c")));
  EXPECT_THAT(cycles("", "", "a -> b -> c, a -> c, a <-> operator"), IsEmpty());
  EXPECT_THAT(cycles("", "", "a -> b, {from: b, to: a, approve: true}"), IsEmpty());
  EXPECT_THAT(cycles("budget: {chain: 9}", "", "a <-> b"), IsEmpty());
  EXPECT_THAT(cycles("", "budget: {messages: 9}", "a <-> b <-> c"),
              ElementsAre(ElementsAre("b", "c", "b")));
  EXPECT_THAT(cycles("", "", "a <-> b, c -> m"), IsEmpty());
  const std::string_view only_tokens = "budget: {tokens: 9, chain: none}";
  EXPECT_THAT(cycles(only_tokens, "", "a <-> b -> m"), IsEmpty());
  EXPECT_THAT(cycles(only_tokens, "", "a <-> b, c -> m"), testing::SizeIs(1));
}

}  // namespace
}  // namespace bulkhead::topologies
