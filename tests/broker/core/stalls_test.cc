#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

constexpr const char* kLine =
    "{agents: {a: {}, b: {}, c: {}, w: {replicas: 2}}, queues: [jobs],"
    " links: [a -> b -> c, a -> jobs -> w]}";

void PauseAgent(Team& team, const std::string& agent, bool paused = true) {
  ASSERT_TRUE(paused ? team.Execute(control::Pause{agent}) : team.Execute(control::Resume{agent}));
  team.Settle();
  team.Pass(1s);
}

const Heard& AskWithNotices(Team& team, const std::string& who, const std::string& to) {
  const Heard& heard = team.Call(who, wire::Ask{.to = to, .notices = true});
  team.Pass(1s);
  return heard;
}

TEST(Stall, IsToldOnceToAnAskerThatWantsNoticesAndAgainAfterANewPause) {
  Team team(kLine);
  const Heard& asked = AskWithNotices(team, "operator", "b");
  const Heard& silent = team.Call("a", wire::Ask{"b"});
  EXPECT_THAT(asked.notices, IsEmpty());
  PauseAgent(team, "b");
  team.Send("operator", "c", "some other change");
  team.Pass(1min);
  EXPECT_THAT(asked.notices,
              ElementsAre("pause: b is paused by the operator; `bulkhead resume team "
                          "b` lets it go on"));
  EXPECT_THAT(silent.notices, IsEmpty());
  EXPECT_EQ(team.session().NextDeadline(), std::nullopt);
  PauseAgent(team, "b", false);
  PauseAgent(team, "b");
  EXPECT_THAT(asked.notices, SizeIs(2));
  EXPECT_TRUE(asked.waiting());
}

TEST(Stall, IsInTheErrorOfEachWaitThatTimesOutAndInTheStatus) {
  Team team(kLine, {.mailbox_messages = 1});
  const MessageId request = team.Ask("a", "b", "work");
  PauseAgent(team, "b");
  team.RestartBroker();
  for (const wire::AgentCall& command : std::vector<wire::AgentCall>{
           wire::Wait{.messages = {request}, .timeout_ms = 1s},
           wire::Follow{.message = request, .timeout_ms = 1s},
           wire::Send{.to = "b", .timeout_ms = 1s}, wire::Ask{.to = "b", .timeout_ms = 1s}}) {
    const Heard& heard = team.Call("a", command);
    team.Pass(1s);
    EXPECT_THAT(heard.error(), HasSubstr("b is paused by the operator"));
    EXPECT_EQ(heard.failure().stall.value().cause, "pause");
  }
  EXPECT_TRUE(team.Call("a", wire::Status{request}).As<wire::Status::Answer>().stall);
  PauseAgent(team, "b", false);
  EXPECT_FALSE(team.Call("a", wire::Status{request}).As<wire::Status::Answer>().stall);
}

TEST(Stall, NamesTheBudgetAndHowToRaiseIt) {
  Team team("{agents: {a: {}, b: {budget: {tokens: 10}}}, links: [a -> b]}");
  const Heard& asked = AskWithNotices(team, "a", "b");
  team.Recv("b");
  team.Execute(ChargeTokens{"b", 10});
  team.Settle();
  team.Pass(1s);
  EXPECT_THAT(
      asked.notices,
      ElementsAre(AllOf(StartsWith("budget: b is paused: b reached its budget of tokens: 10"),
                        HasSubstr("`bulkhead budget team b --tokens N`"))));
}

TEST(Stall, IsFollowedThroughAsksDeferralsAndBusyReaders) {
  for (const bool by_mail : {false, true}) {
    Team team(kLine);
    PauseAgent(team, "c");
    const Heard& held = AskWithNotices(team, "a", "b");
    const MessageId work = team.Recv("b").id;
    team.Call("b", wire::Ask{.to = "c", .cause = work, .detach = by_mail, .mail = by_mail});
    if (by_mail) team.Call("b", wire::Recv{});
    const Heard& queued = AskWithNotices(team, "operator", "b");
    EXPECT_THAT(held.notices, ElementsAre(HasSubstr("b waits for c, which is paused")));
    EXPECT_THAT(queued.notices, SizeIs(by_mail ? 0 : 1));
  }
}

TEST(Stall, OfAQueueNeedsEveryReaderPaused) {
  Team team(kLine);
  const Heard& asked = AskWithNotices(team, "a", "jobs");
  PauseAgent(team, "w.0");
  EXPECT_THAT(asked.notices, IsEmpty());
  PauseAgent(team, "w.1");
  EXPECT_THAT(asked.notices, ElementsAre(HasSubstr("w.0 is paused")));
}

TEST(Stall, IsNotFoundInACycleThatHasNoPause) {
  Team team("{agents: [a, b, c], links: [a <-> b]}");
  PauseAgent(team, "c");
  const Heard& one = AskWithNotices(team, "a", "b");
  const Heard& other = AskWithNotices(team, "b", "a");
  EXPECT_THAT(one.notices, IsEmpty());
  EXPECT_THAT(other.notices, IsEmpty());
}

TEST(Stall, ReachesMoreAskersThanOneSweepLooksAt) {
  Team team(kLine);
  const Heard* last = nullptr;
  for (int i = 0; i < 2100; ++i) last = &team.Call("a", wire::Ask{.to = "b", .notices = true});
  PauseAgent(team, "b");
  team.Pass(1s);
  EXPECT_THAT(last->notices, SizeIs(1));
}

TEST(Budget, NamesALoopThoughAnAgentOutsideItPassedTheLimit) {
  Team team("{budget: {chain: 3}, agents: [a, b, c], links: [a <-> b, a -> c -> operator]}");
  team.Send("a", "b", "1");
  team.Recv("b");
  team.Send("b", "a", "2");
  team.Recv("a");
  team.Send("a", "c", "3");
  team.Recv("c");
  team.Call("c", wire::Send{"operator"});
  EXPECT_THAT(team.view().DescribeBudgets().front().spent.value_or(""),
              HasSubstr("in the loop a → b → a;"));
}

}  // namespace
}  // namespace bulkhead::core
