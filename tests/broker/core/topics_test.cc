#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kNews =
    "{agents: [a, b, c], topics: [news], links: [a -> news -> b, news -> c]}";

wire::Status::Answer StatusOf(Team& team, MessageId id) {
  return team.Call("a", wire::Status{id}).As<wire::Status::Answer>();
}

TEST(Topic, RefusesASendOnceEveryReaderHasExited) {
  Team team(kNews);
  team.Exit("b", 0);
  team.Exit("c", 3);
  EXPECT_THAT(team.Call("a", wire::Send{"news"}).error(),
              StartsWith("gone: nobody is left to read news: c exited with code 3"));
}

TEST(Topic, FailsASendThatWaitedForRoomWhenItsLastReaderExits) {
  Team team(kNews, {.mailbox_messages = 1});
  team.Exit("b", 0);
  team.Send("a", "news", "filler");
  const Heard& waiting = team.Call("a", wire::Send{"news"});
  team.Exit("c", 0);
  EXPECT_THAT(waiting.error(), StartsWith("gone"));
}

TEST(Topic, ReadsAsDeadIfNoReaderAcknowledgedItsCopy) {
  Team team(kNews);
  const MessageId read = team.Send("a", "news", "read by one");
  const MessageId unread = team.Send("a", "news", "read by none");
  team.Ack("b", team.Recv("b").id);
  team.RestartBroker();
  team.Exit("b", 0);
  team.Exit("c", 0);
  EXPECT_EQ(team.State(read), "done");
  EXPECT_EQ(team.State(unread), "dead");
  EXPECT_EQ(StatusOf(team, unread).ended, wire::Ended::kGone);
  EXPECT_EQ(team.view().Describe().dead_letters, 3);
}

TEST(Topic, ReadsAsCancelledIfItWas) {
  Team team(kNews);
  const MessageId id = team.Send("a", "news", "never mind");
  team.Call("a", wire::Cancel{id});
  EXPECT_EQ(StatusOf(team, id).ended, wire::Ended::kCancelled);
}

TEST(Topic, WithNoReaderInTheTopologyTakesASendThatIsNotAnswered) {
  Team team("{agents: [a], topics: [news], links: [a -> news]}");
  const MessageId id = team.Send("a", "news", "for the trace");
  EXPECT_EQ(team.State(id), "dead");
  EXPECT_EQ(StatusOf(team, id).reason, "nobody reads news");
  EXPECT_EQ(team.view().Describe().dead_letters, 0);
}

TEST(Topic, KeepsAMessageWaitingForApprovalWhileNoReaderIsLeft) {
  Team team(
      "{agents: [a, b], topics: [news], links: [{from: a, to: news, approve: true}, news -> b]}");
  const MessageId id = team.Send("a", "news", "extra");
  team.Exit("b", 0);
  const auto approved = team.Execute(control::Approve{id});
  ASSERT_FALSE(approved);
  EXPECT_THAT(approved.error().message, HasSubstr("nobody is left to read news"));
  EXPECT_EQ(team.State(id), "pending");
}

}  // namespace
}  // namespace bulkhead::core
