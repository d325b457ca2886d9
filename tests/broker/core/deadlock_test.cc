#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kCallers[] =
    "{agents: {planner: {}, coder: {}}, boards: [plan],"
    " links: [planner <-> coder, planner -> plan, coder -> plan]}";

MessageId TakeInHand(Team& team, const std::string& who, bool serial = true) {
  return team.Call(who, wire::Recv{.serial = serial}).As<wire::Recv::Answer>().messages.at(0).id;
}

// As the command that `serve` runs does, from a client of its own.
const Heard& AskFor(Team& team, const std::string& who, MessageId cause, const std::string& to,
                    std::optional<Duration> timeout = {}) {
  return team.Call(who + "/command", wire::Ask{.to = to, .cause = cause, .timeout_ms = timeout});
}

// The planner works on a message, and waits for the coder, who has the request in hand.
MessageId Entangle(Team& team, bool serial = true, std::optional<Duration> timeout = {}) {
  team.Ask("operator", "planner", "plan");
  AskFor(team, "planner", TakeInHand(team, "planner", serial), "coder", timeout);
  return TakeInHand(team, "coder");
}

TEST(Deadlock, FailsTheAskThatClosesTheCycleAndNamesIt) {
  Team team(kCallers);
  const MessageId job = Entangle(team, true, 10min);
  const Heard& closing = AskFor(team, "coder", job, "planner");
  EXPECT_EQ(closing.failure().code, "deadlock");
  EXPECT_THAT(closing.error(), HasSubstr("planner → coder → planner"));
  EXPECT_EQ(team.State(*closing.failure().request), "done");
  team.RestartBroker();
  EXPECT_EQ(team.RepeatLastCall("coder/command").failure().code, "deadlock");
  EXPECT_EQ(team.Reply("coder", job, "done alone"), "");
}

TEST(Deadlock, FreesTheKeyOfTheAskThatFailed) {
  Team team(kCallers);
  const MessageId job = Entangle(team);
  const auto failure =
      team.Call("coder/command", wire::Ask{.to = "planner", .key = "k", .cause = job}).failure();
  const auto again = team.Call("coder", wire::Ask{.to = "planner", .key = "k", .detach = true});
  EXPECT_EQ(failure.code, "deadlock");
  EXPECT_NE(again.As<wire::Ask::Answer>().message, failure.request);
}

TEST(Deadlock, IsOnlyAWarningIfAnAgentHasNotSaidThatItIsSerial) {
  Team team(kCallers);
  const Heard& closing = AskFor(team, "coder", Entangle(team, /*serial=*/false), "planner");
  team.Pass(1min);
  EXPECT_TRUE(closing.waiting());
  EXPECT_THAT(team.view().Describe().warnings,
              ElementsAre("planner → coder → planner may be a deadlock: planner waits for a reply "
                          "from coder, coder waits for a reply from planner"));
}

TEST(Deadlock, IsNoneIfAWaitIsShortOrNotForTheMessageInHand) {
  Team brief(kCallers);
  EXPECT_TRUE(AskFor(brief, "coder", Entangle(brief, true, 1s), "planner").waiting());

  Team aside(kCallers);
  aside.Send("operator", "planner", "other work");
  TakeInHand(aside, "planner");
  aside.Call("planner/main", wire::Ask{"coder"});
  EXPECT_TRUE(AskFor(aside, "coder", TakeInHand(aside, "coder"), "planner").waiting());
}

TEST(Deadlock, IsNoneWhileAReplicaIsFreeOrCanStart) {
  Team team("{agents: {planner: {replicas: 1..2}, coder: {}}, links: [planner <-> coder]}");
  team.Ask("operator", "planner.0", "plan");
  AskFor(team, "planner.0", TakeInHand(team, "planner.0"), "coder");
  EXPECT_TRUE(AskFor(team, "coder", TakeInHand(team, "coder"), "planner").waiting());
  EXPECT_THAT(AskFor(team, "planner.1", TakeInHand(team, "planner.1"), "coder").error(),
              HasSubstr("coder → planner.1 → coder"));
}

TEST(Deadlock, CountsWaitsForLocks) {
  Team team(kCallers);
  team.Ask("operator", "planner", "plan");
  const MessageId plan = TakeInHand(team, "planner");
  const wire::Lock lock{.board = "plan", .key = "k", .cause = plan};
  team.Call("planner/lock", lock);
  EXPECT_TRUE(team.Call("planner/beside", lock).waiting());
  AskFor(team, "planner", plan, "coder");
  const MessageId job = TakeInHand(team, "coder");
  EXPECT_THAT(
      team.Call("coder/lock", wire::Lock{.board = "plan", .key = "k", .cause = job}).error(),
      HasSubstr("deadlock, planner → coder → planner"));
}

TEST(Deadlock, IsFoundSoonWhenAForwardClosesIt) {
  Team team(kCallers);
  team.Ask("operator", "planner", "plan");
  const Heard& asked = AskFor(team, "planner", TakeInHand(team, "planner"), "coder");
  team.Pass(1min);
  team.Call("coder",
            wire::Step{.send = {{.to = "planner", .forwards = TakeInHand(team, "coder")}}});
  team.Pass(1s);
  EXPECT_THAT(asked.error(), HasSubstr("planner → planner"));
  team.Pass(1s);
  EXPECT_FALSE(team.session().NextDeadline());
}

TEST(Deadlock, WarnsWhenAllWaitAndNoMailIsPending) {
  Team team(kCallers);
  team.Call("planner", wire::Recv{});
  EXPECT_THAT(team.view().Describe().warnings, IsEmpty());
  team.Call("coder", wire::BoardWatch{"plan"});
  EXPECT_THAT(team.view().Describe().warnings,
              ElementsAre("every agent waits, and none has mail: coder waits for a write to plan, "
                          "planner waits for mail"));
  team.Send("operator", "planner", "go");
  team.Call("planner", wire::Recv{});
  EXPECT_THAT(team.view().Describe().warnings, IsEmpty());
}

}  // namespace
}  // namespace bulkhead::core
