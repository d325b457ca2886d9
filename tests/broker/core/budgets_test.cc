#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;

std::string Ring(const std::string& budget, const std::string& of_a = "") {
  return "{" + budget + " agents: {a: {" + of_a + "}, b: {}, c: {}}, topics: [t]," +
         " links: [a -> b -> c -> a, a -> t -> c]}";
}

// Passes the one message on until a send has to wait. Each acknowledges it first, and names no
// cause.
const Heard& Echo(Team& team, int& hops, bool restarts = false) {
  const std::array<std::string, 3> ring = {"a", "b", "c"};
  for (;; ++hops) {
    const std::string& who = ring[hops % 3];
    team.Ack(who, team.Recv(who).id);
    if (restarts) team.RestartBroker();
    const Heard& sent = team.Call(who, wire::Send{ring[(hops + 1) % 3]});
    if (sent.waiting() || hops > 100) return sent;
  }
}

void Raise(Team& team, const std::optional<std::string>& agent, const BudgetLimits& limits) {
  ASSERT_TRUE(team.Execute(control::SetBudget{limits, agent}));
  team.Settle();
}

std::string Spent(Team& team) {
  std::string spent;
  for (const BudgetInfo& budget : team.view().Describe().budgets)
    spent += budget.spent.value_or("");
  return spent;
}

TEST(Budget, StopsARingAtItsChainAcrossRestarts) {
  Team team(Ring("budget: {chain: 10},"));
  team.Send("operator", "a", "go");
  int hops = 0;
  Echo(team, hops, /*restarts=*/true);
  EXPECT_EQ(hops, 9);
  team.RestartBroker();
  const Heard& held_up = team.RepeatLastCall("a");
  EXPECT_EQ(Spent(team),
            "the session reached its budget of chain: 10, in the loop a → b → c → a; raise it with "
            "`bulkhead budget team --chain N`");
  EXPECT_TRUE(team.IsFrozen("a") && team.IsFrozen("b") && team.IsFrozen("c"));
  EXPECT_FALSE(team.Execute(control::Resume{std::nullopt}));

  Raise(team, std::nullopt, {.chain = 20});
  EXPECT_EQ(held_up.error(), "");
  EXPECT_FALSE(team.IsFrozen("b"));
  Echo(team, ++hops);
  EXPECT_EQ(hops, 19);
  EXPECT_EQ(team.view().Describe().usage.chain, 20);
}

TEST(Budget, FollowsAChainThroughATopicAndPastAMadeUpCause) {
  Team team(Ring("budget: {chain: 3},"));
  team.Send("a", "t", "1");
  team.Recv("c");
  team.Call("c", wire::Send{.to = "a", .cause = MessageId{12345}});
  team.Recv("a");
  team.Send("a", "t", "3");
  team.Recv("c");
  EXPECT_TRUE(team.Call("c", wire::Send{"a"}).waiting());
}

TEST(Budget, LeavesAReviewThatUsesAllOfItUntouched) {
  Team team(Ring("budget: {messages: 20, chain: 2},"));
  team.Ask("operator", "a", "review");
  const MessageId opening = team.Recv("a").id;
  for (int round = 0; round < 20; ++round) {
    const MessageId id = team.Ask("a", "b", "again");
    team.Reply("b", team.Recv("b").id, "closer");
    EXPECT_EQ(BodyOf(team.Wait("a", id)), "closer");
  }
  EXPECT_EQ(team.Reply("a", opening, "done"), "");
  EXPECT_EQ(Spent(team), "");
  EXPECT_EQ(team.view().Describe().usage.messages, 20);
}

TEST(Budget, PausesOnlyItsOwnerAndKeepsItsSendsInOrder) {
  Team team(Ring("", "budget: {messages: 1}"));
  ASSERT_TRUE(team.Execute(control::Pause{"c"}));
  team.Send("a", "b", "1");
  team.Call("a", wire::Send{"b", Text("2")});
  team.Call("a", wire::Send{"b", Text("3")});
  EXPECT_THAT(team.Call("a", wire::Send{.to = "b", .timeout_ms = 0s}).error(),
              HasSubstr("full: nothing was sent, since a reached its budget of messages: 1"));
  EXPECT_TRUE(team.IsFrozen("a"));
  EXPECT_FALSE(team.IsFrozen("b"));
  team.Send("b", "c", "b goes on");

  Raise(team, "a", {.messages = 2});
  EXPECT_THAT(Spent(team), HasSubstr("messages: 2"));
  EXPECT_TRUE(team.IsFrozen("a"));
  Raise(team, "a", {.messages = 3});
  for (const char* body : {"1", "2", "3"}) EXPECT_EQ(BodyOf(team.Recv("b")), body);
  EXPECT_FALSE(team.IsFrozen("a"));
  EXPECT_TRUE(team.IsFrozen("c"));
}

TEST(Budget, StopsARunAndHoldsItUntilRaised) {
  Team team(Ring("budget: {messages: 4},"));
  team.Down();
  team.Execute(OpenSession{/*end_when_idle=*/true});
  team.Up();
  team.Send("operator", "a", "go");
  int hops = 0;
  Echo(team, hops);
  EXPECT_EQ(team.view().Describe().ok, false);
  EXPECT_THAT(team.view().Describe().ended.value_or(""), HasSubstr("budget of messages: 4"));
  team.Up();
  EXPECT_THAT(team.Living(), IsEmpty());
  Raise(team, std::nullopt, {.messages = 10});
  EXPECT_EQ(team.Living().size(), 3);
}

TEST(Budget, AddsUpCpuTimeOverLivesAndRestarts) {
  Team team(Ring("", "restart: always, budget: {cpu: 10s}"));
  const auto charge = [&](Duration total) {
    team.Execute(ChargeCpu{team.LifeOf("a"), total});
    team.Settle();
  };
  charge(4s);
  team.RestartBroker();
  charge(6s);
  team.Kill("a");
  team.Pass(1s);
  charge(3s);
  EXPECT_EQ(Spent(team), "");
  charge(4s);
  EXPECT_THAT(Spent(team), HasSubstr("a reached its budget of cpu: 10s"));
  EXPECT_EQ(team.view().Describe().usage.cpu_ms, 10'000);
}

TEST(Budget, RefusesModelCallsOnceTheTokensAreUsed) {
  Team team(Ring("", "budget: {tokens: 100}"));
  team.Execute(ChargeTokens{"a", 99});
  team.Execute(ChargeTokens{"b", UINT64_MAX});
  EXPECT_TRUE(team.view().MayCallModel("a"));
  team.Execute(ChargeTokens{"a", 1});
  team.Settle();
  team.RestartBroker();
  EXPECT_FALSE(team.view().MayCallModel("a"));
  EXPECT_TRUE(team.view().MayCallModel("b"));
  EXPECT_EQ(team.view().Describe().usage.tokens, INT64_MAX);
  team.Change(Ring(""));
  EXPECT_TRUE(team.view().MayCallModel("a"));
  EXPECT_FALSE(team.IsFrozen("a"));
}

TEST(Budget, KeepsTheOperatorsLimitUntilTheTopologysChanges) {
  Team team(Ring("budget: {messages: 1},"));
  const auto limit = [&] { return team.view().DescribeBudgets()[0].limits.messages; };
  Raise(team, std::nullopt, {.messages = 5});
  team.Change(Ring("budget: {messages: 1, chain: 9},"));
  team.RestartBroker();
  EXPECT_EQ(limit(), 5);
  team.Change(Ring("budget: {messages: 2},"));
  team.Change(Ring("budget: {messages: 1},"));
  team.RestartBroker();
  EXPECT_EQ(limit(), 1);
}

TEST(Budget, StoresNothingUnlessOneIsSet) {
  Team team(Ring(""));
  team.Send("a", "b", "1");
  team.Recv("b");
  team.Send("b", "c", "2");
  const auto stores = [&](std::string_view word) {
    return std::ranges::any_of(team.store().rows, [&](const auto& row) {
      return row.second.find(word) != std::string::npos;
    });
  };
  EXPECT_FALSE(stores("chain") || stores("declared"));
  EXPECT_EQ(team.view().Describe().usage.messages, 2);
  Raise(team, std::nullopt, {.messages = 3});
  team.Send("a", "b", "3");
  EXPECT_TRUE(stores("chain") && stores("declared"));
  EXPECT_TRUE(team.Call("a", wire::Send{"b"}).waiting());
}

}  // namespace
}  // namespace bulkhead::core
