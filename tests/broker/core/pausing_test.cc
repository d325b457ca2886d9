#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr char kSleepers[] =
    "{defaults: {idle: 5m, restart: always}, agents: {lead: {}, coder: {replicas: 2}},"
    " queues: [jobs], topics: [news], boards: [plan], links: [lead <-> coder,"
    " lead -> jobs -> coder, lead -> news -> coder, lead -> plan -> coder]}";

void SetPaused(Team& team, const std::optional<std::string>& agent, bool paused) {
  ASSERT_TRUE(paused ? team.Execute(control::Pause{agent}) : team.Execute(control::Resume{agent}));
  team.Settle();
}

std::string_view ShownState(Team& team, const std::string& instance) {
  const std::vector<AgentInfo> agents = team.view().Describe().agents;
  return NameOf(std::ranges::find(agents, instance, &AgentInfo::name)->state);
}

std::vector<std::string> FrozenOnes(const Team& team) {
  std::vector<std::string> names = team.Living();
  std::erase_if(names, [&](const std::string& name) { return !team.IsFrozen(name); });
  return names;
}

TEST(Pause, TakesAnInstanceAnAgentOrTheSession) {
  Team team(kSleepers);
  SetPaused(team, "coder.1", true);
  EXPECT_THAT(FrozenOnes(team), ElementsAre("coder.1"));
  SetPaused(team, std::nullopt, true);
  EXPECT_THAT(FrozenOnes(team), ElementsAre("coder.0", "coder.1", "lead"));
  SetPaused(team, "coder", false);
  EXPECT_THAT(FrozenOnes(team), ElementsAre("lead"));
  EXPECT_EQ(ShownState(team, "lead"), "paused");
  EXPECT_EQ(ShownState(team, "coder.1"), "running");
}

TEST(Pause, RefusesAnUnknownAgentAndAStoppedSession) {
  Team team(kSleepers);
  EXPECT_THAT(team.Execute(control::Pause{"codr"}).error().message, HasSubstr("coder"));
  team.Down();
  EXPECT_EQ(team.Execute(control::Pause{"coder"}).error().code, Code::kStopped);
}

TEST(Pause, KeepsMailWaitingAcrossABrokerRestart) {
  Team team(kSleepers);
  team.Call("lead", wire::Recv{});
  SetPaused(team, "lead", true);
  team.Send("coder.0", "lead", "later");
  team.RestartBroker();
  const Heard& waiting = team.RepeatLastCall("lead");
  EXPECT_TRUE(waiting.waiting());
  EXPECT_TRUE(team.IsFrozen("lead"));
  EXPECT_TRUE(team.view().PlaceOfInstance("lead")->paused);
  SetPaused(team, "lead", false);
  EXPECT_THAT(waiting.As<wire::Recv::Answer>().messages, ElementsAre(IsMessage("later", 1)));
}

TEST(Pause, LeavesSharedWorkToTheOthersAndKeepsWhatItHolds) {
  Team team(kSleepers);
  const MessageId held = team.Send("lead", "jobs", "first");
  team.Recv("coder.0");
  team.Call("coder.0", wire::Recv{});
  SetPaused(team, "coder.0", true);
  team.Send("lead", "jobs", "second");
  EXPECT_THAT(team.Recv("coder.1"), IsMessage("second", 1));
  SetPaused(team, "coder.0", false);
  EXPECT_EQ(team.Ack("coder.0", held), "");
}

TEST(Pause, StartsNoLifeUntilItIsResumed) {
  Team team("{agents: {lasting: {restart: always}, needed: {replicas: 0..1}}}");
  SetPaused(team, std::nullopt, true);
  team.Kill("lasting");
  team.Send("operator", "needed", "work");
  team.Pass(1min);
  EXPECT_THAT(team.Living(), IsEmpty());
  SetPaused(team, std::nullopt, false);
  EXPECT_THAT(team.Living(), ElementsAre("lasting", "needed.0"));
}

TEST(Pause, StopsNoTimeout) {
  Team team("{agents: {a: {timeout: 10s}}}");
  SetPaused(team, "a", true);
  team.Pass(9s);
  team.RestartBroker();
  EXPECT_THAT(team.Living(), ElementsAre("a"));
  team.Pass(1s);
  EXPECT_EQ(team.view().Describe().agents[0].ended, "timed out after 10s");
}

TEST(Pause, EndsWithTheSession) {
  Team team(kSleepers);
  SetPaused(team, std::nullopt, true);
  team.Down();
  team.Up();
  EXPECT_THAT(team.Living(), SizeIs(3));
  EXPECT_EQ(ShownState(team, "lead"), "running");
}

TEST(Pause, OutranksBeingFrozenForIdleness) {
  Team team(kSleepers);
  team.Freeze("lead");
  SetPaused(team, "lead", true);
  team.Freeze("lead");
  team.Send("coder.0", "lead", "hello");
  team.Call("lead", wire::Whoami{});
  EXPECT_TRUE(team.IsFrozen("lead"));
  EXPECT_EQ(ShownState(team, "lead"), "paused");
}

TEST(Frozen, IsWokenByMailThatItCouldRead) {
  for (const char* address : {"coder.0", "coder", "jobs", "news"}) {
    Team team(kSleepers);
    for (const std::string& instance : team.Living()) team.Freeze(instance);
    EXPECT_EQ(ShownState(team, "coder.0"), "frozen");
    team.Send("operator", address, "work");
    EXPECT_EQ(ShownState(team, "coder.0"), "running") << address;
    EXPECT_FALSE(team.IsFrozen("coder.0")) << address;
    EXPECT_EQ(team.IsFrozen("coder.1"), address == std::string_view("coder.0")) << address;
    EXPECT_TRUE(team.IsFrozen("lead")) << address;
  }
}

TEST(Frozen, StaysSoWhenAnotherTakesTheJob) {
  Team team(kSleepers);
  for (const char* instance : {"coder.0", "coder.1"}) {
    team.Call(instance, wire::Recv{});
    team.Freeze(instance);
  }
  team.Send("lead", "jobs", "work");
  EXPECT_THAT(FrozenOnes(team), ElementsAre("coder.1"));
  team.Kill("coder.0");
  EXPECT_FALSE(team.IsFrozen("coder.1"));
}

TEST(Frozen, IsWokenByTheEndOfAnyCallThatWaits) {
  Team team(kSleepers);
  team.Call("lead", wire::Ask{"coder.0", Text("question")});
  team.Call("coder.1", wire::BoardWatch{"plan"});
  team.Freeze("lead");
  team.Freeze("coder.1");
  const MessageId question = team.Recv("coder.0").id;
  EXPECT_TRUE(team.IsFrozen("lead"));
  team.Reply("coder.0", question, "answer");
  EXPECT_THAT(FrozenOnes(team), ElementsAre("coder.1"));
  team.Call("lead", wire::BoardSet{"plan", "step", Text("1")});
  EXPECT_THAT(FrozenOnes(team), IsEmpty());

  team.Call("lead", wire::Recv{1s});
  team.Freeze("lead");
  team.Pass(1s);
  EXPECT_FALSE(team.IsFrozen("lead"));
}

TEST(Frozen, IsWokenByACallThatWasOnItsWay) {
  Team team(kSleepers);
  team.Freeze("lead");
  team.Send("lead", "jobs", "work");
  EXPECT_FALSE(team.IsFrozen("lead"));
}

TEST(Idleness, EndsWithMailThatIsNotYetReadOrNotYetSettled) {
  Team team(kSleepers);
  const LifeId life = team.LifeOf("coder.0");
  team.Send("lead", "coder.1", "for another");
  EXPECT_EQ(team.view().MessagesOf(life), 0);
  const MessageId id = team.Send("lead", "jobs", "work");
  EXPECT_EQ(team.view().MessagesOf(life), 1);
  EXPECT_FALSE(team.view().IsAtWork(life));
  team.Recv("coder.0");
  EXPECT_TRUE(team.view().IsAtWork(life));
  team.Ack("coder.0", id);
  EXPECT_FALSE(team.view().IsAtWork(life));
}

TEST(Limit, IsNamedOnlyInTheReplyToWhatItsLifeHeld) {
  Team team("{agents: [a]}");
  const MessageId held = team.Ask("operator", "a", "large");
  const MessageId behind = team.Ask("operator", "a", "small");
  team.Recv("a");
  team.Execute(
      EndLife{team.LifeOf("a"), {.how = "ran out of memory", .limit = wire::Ended::kMemory}});
  team.Settle();
  EXPECT_EQ(team.Wait("operator", held).ended, wire::Ended::kMemory);
  EXPECT_EQ(team.Wait("operator", behind).ended, wire::Ended::kGone);
}

}  // namespace
}  // namespace bulkhead::core
