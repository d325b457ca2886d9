#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;

class MessageTimeout : public testing::Test {
 protected:
  MessageTimeout() { team.Recv("b"); }

  // The asker's reply, which must say that the work timed out.
  std::string TimedOutBody() {
    const wire::Reply reply = team.Wait("a", request);
    EXPECT_EQ(reply.ended, wire::Ended::kTimeout);
    EXPECT_FALSE(reply.ok);
    return BodyOf(reply);
  }

  void RunOutWithGrace() {
    const Heard& watch = team.Call("b", wire::WatchHold{.message = request, .grace = true});
    team.Pass(10s);
    EXPECT_EQ(watch.As<wire::WatchHold::Answer>().grace, true);
    EXPECT_EQ(team.State(request), "held");
  }

  Team team{"{agents: {a: {}, b: {message_timeout: 10s}}, links: [a -> b]}"};
  MessageId request = team.Ask("a", "b", "work");
};

TEST_F(MessageTimeout, GivesTheAskerWhatTheHolderHadSoFar) {
  RunOutWithGrace();
  team.RestartBroker();
  EXPECT_EQ(team.Reply("b", request, "half done"), "");
  EXPECT_EQ(TimedOutBody(), "half done");
}

TEST_F(MessageTimeout, GivesTheAskerWhatWasStreamed) {
  team.Call("b", wire::Stream{request, {"one "}});
  team.Call("b", wire::Stream{request, {"two"}});
  team.Pass(10s);
  EXPECT_EQ(TimedOutBody(), "one two");
}

TEST_F(MessageTimeout, EndsTheRequestThoughTheHolderUsesNoneOfItsGrace) {
  RunOutWithGrace();
  team.Pass(4s);
  team.Call("b", wire::Renew{request});
  team.Call("b", wire::WatchHold{.message = request, .grace = true});
  team.Pass(1s);
  EXPECT_EQ(TimedOutBody(), "");
}

TEST_F(MessageTimeout, IsNotTriedAgainWhenTheHolderEndsInItsGrace) {
  RunOutWithGrace();
  team.Disconnect("b");
  EXPECT_EQ(TimedOutBody(), "");
}

TEST_F(MessageTimeout, IsNotTriedAgainWhenTheHostIsShortInItsGrace) {
  RunOutWithGrace();
  team.Execute(ReturnForShortage{team.LifeOf("b"), request, "free processes"});
  team.Settle();
  EXPECT_EQ(TimedOutBody(), "");
}

}  // namespace
}  // namespace bulkhead::core
