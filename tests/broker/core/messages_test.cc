#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using namespace testing;

constexpr char kPair[] = "{agents: [a, b, c], links: [a -> b, c -> b]}";

TEST(Links, DenyAllElseAndListTheChoices) {
  Team team(
      "{agents: [coder, tester, deployer], topics: [progress],"
      " links: [coder -> tester, coder -> progress]}");
  EXPECT_EQ(
      team.Call("coder", wire::Send{"deployer"}).error(),
      "denied: no link from coder to deployer; coder may send to: tester, progress, operator");
  EXPECT_THAT(team.Call("coder", wire::Send{"testr"}).error(), EndsWith("(did you mean tester?)"));
  EXPECT_THAT(team.Call("tester", wire::Send{"coder"}).error(), StartsWith("denied"));
  EXPECT_THAT(team.Call("coder", wire::Send{"tester.1"}).error(), StartsWith("denied"));
  EXPECT_THAT(team.Call("coder", wire::Ask{"progress"}).error(), HasSubstr("cannot be asked"));
}

TEST(Links, HoldRepliesToTheirOptionsToo) {
  Team team(
      "{agents: [a, b, c], links: [{from: a, to: b, max_size: 4, artifacts: false},"
      " {from: a, to: c, replies: false}]}");
  EXPECT_THAT(team.Call("a", wire::Ask{"c"}).error(), HasSubstr("replies: false"));
  EXPECT_THAT(team.Call("a", wire::Send{"b", Text("12345")}).error(), StartsWith("too_large"));
  const MessageId id = team.Ask("a", "b", "1234");
  team.Recv("b");
  EXPECT_THAT(team.Reply("b", id, "12345"), StartsWith("too_large"));
  ASSERT_TRUE(team.Execute(AddArtifact{team.LifeOf("b"), "ref", {}}));
  EXPECT_THAT(team.Call("b", wire::Respond{id, {}, {{"f", "ref"}}}).error(),
              HasSubstr("artifacts: false"));
  EXPECT_EQ(team.Reply("b", id, "1234"), "");
}

TEST(Links, CloseAtOnceWhenRemoved) {
  Team team("{agents: [a, b], queues: [jobs], links: [a -> b, jobs -> b]}",
            {.mailbox_messages = 1});
  team.Send("a", "b", "acknowledged");
  const Heard& blocked = team.Call("a", wire::Send{"b"});
  team.Send("operator", "jobs", "job");
  team.Change("{agents: [a, b], queues: [jobs]}");
  EXPECT_THAT(blocked.error(), StartsWith("denied"));
  EXPECT_EQ(BodyOf(team.Recv("b")), "acknowledged");
  EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
}

TEST(Messages, ArriveInOrderFromABacklogThatOutlastsARestart) {
  Team team(kPair);
  for (int i = 0; i < 300; ++i) team.Send("a", "b", std::to_string(i));
  for (int i = 0; i < 300; ++i) {
    if (i % 97 == 0) team.RestartBroker();
    const wire::Message message = team.Recv("b");
    ASSERT_THAT(message, IsMessage(std::to_string(i), 1));
    ASSERT_EQ(team.Ack("b", message.id), "");
  }
  EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
}

TEST(Messages, FromAQuietSenderPassAFlood) {
  Team team(kPair);
  for (int i = 0; i < 500; ++i) team.Send("a", "b", "noise");
  team.Send("c", "b", "quiet");
  int before = 0;
  while (BodyOf(team.Recv("b")) == "noise") ++before;
  EXPECT_EQ(before, 32);
}

TEST(Messages, CanBePickedBySource) {
  Team team("{agents: [a, b, c], topics: [news], links: [a -> b, c -> b, a -> news -> b]}");
  team.Send("a", "b", "from a");
  team.Send("c", "b", "from c");
  team.Send("a", "news", "news");
  EXPECT_EQ(BodyOf(team.Recv("b", "news")), "news");
  EXPECT_EQ(BodyOf(team.Recv("b", "c")), "from c");
  EXPECT_EQ(BodyOf(team.Recv("b", "c")), "nothing");
  EXPECT_THAT(team.Call("b", wire::Recv{.from = "nobody"}).error(), HasSubstr("may hear from"));
}

TEST(Messages, RecordTheirCause) {
  Team team("{agents: [a, b, c], links: [a -> b -> c]}");
  const MessageId first = team.Send("a", "b", "first");
  team.Recv("b");
  const MessageId request = team.Call("b", wire::Ask{.to = "c", .detach = true, .mail = true})
                                .As<wire::Ask::Answer>()
                                .message;
  EXPECT_EQ(team.Recv("c").cause, first);
  team.Reply("c", request, "answer");
  EXPECT_EQ(team.Recv("b").reply_to, request);
  team.RestartBroker();
  team.Send("b", "c", "after a reply");
  EXPECT_EQ(team.Recv("c").cause, first);
  team.Call("b", wire::Send{.to = "c", .cause = request});
  EXPECT_EQ(team.Recv("c").cause, request);
}

TEST(Messages, WithOneKeyAreOneAcrossRestarts) {
  Team team(kPair);
  std::set<MessageId> ids;
  for (const char* client : {"a/1", "a/2", "a/3"}) {
    ids.insert(
        team.Call(client, wire::Send{.to = "b", .key = "k"}).As<wire::Send::Answer>().message);
    team.RestartBroker();
  }
  EXPECT_THAT(ids, ElementsAre(team.Recv("b").id));
  EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
}

TEST(Messages, WaitInTurnForRoom) {
  Team team(kPair, {.mailbox_messages = 1});
  team.Send("a", "b", "1");
  const Heard& second = team.Call("a", wire::Send{"b", Text("2")});
  const Heard& impatient = team.Call("a", wire::Send{.to = "b", .timeout_ms = 1s});
  const Heard& third = team.Call("c", wire::Send{"b", Text("3")});
  EXPECT_EQ(team.Call("a", wire::Whoami{}).error(), "");
  team.Pass(1s);
  EXPECT_THAT(impatient.error(), StartsWith("full"));
  team.Ack("b", team.Recv("b").id);
  EXPECT_EQ(second.error(), "");
  EXPECT_TRUE(third.waiting());
  team.Exit("b", 0);
  EXPECT_THAT(third.error(), StartsWith("gone"));
}

TEST(Messages, ThatWereRefusedStayRefusedWhenRepeated) {
  Team team(kPair);
  team.Down();
  EXPECT_THAT(team.Call("operator", wire::Send{"b"}).error(), StartsWith("stopped"));
  team.Up();
  team.RestartBroker();
  EXPECT_THAT(team.RepeatLastCall("operator").error(), StartsWith("stopped"));
}

TEST(Messages, ToATopicKeepTheirOrderWhileItsReadersChange) {
  Team team("{agents: [a, b, c], topics: [news], links: [a -> news -> b, news -> c]}",
            {.mailbox_messages = 2});
  for (int i = 0; i < 2; ++i) team.Send("operator", "b", "filler");
  team.Call("a", wire::Send{"news", Text("1")});
  team.Call("a", wire::Send{"news", Text("2")});
  team.Exit("b", 0);
  EXPECT_EQ(BodyOf(team.Recv("c")), "1");
  EXPECT_EQ(BodyOf(team.Recv("c")), "2");
}

TEST(Holds, LastAsLongAsTheirClient) {
  Team team(kPair);
  const MessageId id = team.Send("a", "b", "job");
  team.Recv("b/1");
  team.Pass(240h);
  team.RestartBroker();
  EXPECT_EQ(BodyOf(team.Recv("b/2")), "nothing");
  EXPECT_THAT(team.RepeatLastCall("b/1").As<wire::Recv::Answer>().messages,
              ElementsAre(IsMessage("job", 1)));
  team.Disconnect("b/1");
  EXPECT_THAT(team.Recv("b/2"), IsMessage("job", 2));
  team.Call("b/2", wire::Hold{id});
  team.Disconnect("b/2");
  EXPECT_EQ(team.State(id), "held");
  EXPECT_EQ(team.Ack("b/3", id), "");
  EXPECT_EQ(team.Ack("b/3", id), "");
  EXPECT_EQ(team.State(id), "done");
}

TEST(Holds, EndWithAProcessThatNeverCameBack) {
  Team team(kPair);
  team.Send("a", "b", "job");
  team.Recv("b/1");
  team.RestartBroker();
  const std::vector<ProcessId> absent = team.view().AbsentProcesses();
  ASSERT_THAT(absent, SizeIs(1));
  team.Execute(EndProcess{absent[0]});
  team.Settle();
  EXPECT_THAT(team.Recv("b/2"), IsMessage("job", 2));
}

TEST(Holds, OfAnUnnamedClientCanStillBeSettledAfterARestart) {
  Team team(kPair);
  const MessageId settled = team.Send("a", "b", "1");
  team.Send("a", "b", "2");
  team.Recv("b/unnamed");
  team.Recv("b/unnamed");
  team.RestartBroker();
  EXPECT_EQ(team.Ack("b/unnamed", settled), "");
  EXPECT_THAT(team.Recv("b/unnamed"), IsMessage("2", 1));
}

TEST(Requests, AreAnsweredOnceAndOnlyByTheirHolder) {
  Team team(kPair);
  const Heard& asked = team.Call("a", wire::Ask{.to = "b", .timeout_ms = 1s});
  const MessageId id = team.Recv("b").id;
  team.Pass(1s);
  EXPECT_EQ(asked.failure().request, id);
  EXPECT_THAT(team.Reply("c", id, "forged"), StartsWith("denied"));
  EXPECT_THAT(team.Call("c", wire::Wait{{id}}).error(), StartsWith("denied"));
  EXPECT_THAT(team.Ack("b", id), HasSubstr("is a request"));
  EXPECT_EQ(team.Reply("b", id, "answer"), "");
  EXPECT_THAT(team.Reply("b", id, "another"), StartsWith("not_held"));
  EXPECT_EQ(BodyOf(team.Wait("a", id)), "answer");
  EXPECT_EQ(team.Wait("a", id).duration_ms, 1s);
}

TEST(Requests, CanBeAwaitedAllOrFirst) {
  Team team(kPair);
  const std::vector<MessageId> ids = {team.Ask("a", "b", "1"), team.Ask("a", "b", "2")};
  const Heard& all = team.Call("a", wire::Wait{ids});
  const Heard& any = team.Call("a", wire::Wait{ids, true});
  team.Call("b", wire::Recv{.max = 2});
  team.Reply("b", ids[1], "two");
  EXPECT_THAT(any.As<wire::Wait::Answer>().pending, ElementsAre(ids[0]));
  EXPECT_TRUE(all.waiting());
  team.Reply("b", ids[0], "one");
  EXPECT_THAT(all.As<wire::Wait::Answer>().replies,
              ElementsAre(IsMessage("one", 1), IsMessage("two", 1)));
}

TEST(Requests, ToTheDeadFailAtOnceWithHowTheyEnded) {
  Team team(kPair);
  const MessageId mail = team.Send("a", "b", "unread");
  const Heard& waiting = team.Call("a", wire::Ask{"b"});
  team.Exit("b", 3);
  EXPECT_THAT(waiting.error(), StartsWith("gone: b exited with code 3"));
  EXPECT_THAT(team.Call("a", wire::Ask{"b"}).error(), StartsWith("gone: b exited with code 3"));
  EXPECT_EQ(team.State(mail), "dead");
}

TEST(Requests, EndWhenCancelledOrOverdue) {
  Team team("{agents: {a: {}, b: {message_timeout: 1m}}, links: [a -> b]}");
  for (const wire::Ended ended : {wire::Ended::kCancelled, wire::Ended::kTimeout}) {
    const MessageId id = team.Ask("a", "b", "work");
    team.Recv("b");
    const Heard& watch = team.Call("b", wire::WatchHold{id});
    team.Pass(59s);
    team.RestartBroker();
    team.RepeatLastCall("b");
    EXPECT_TRUE(watch.waiting());
    if (ended == wire::Ended::kCancelled) team.Call("a", wire::Cancel{id});
    team.Pass(1s);
    EXPECT_EQ(watch.As<wire::WatchHold::Answer>().ended, ended);
    EXPECT_EQ(team.Wait("a", id).ended, ended);
    EXPECT_NE(team.Reply("b", id, "late"), "");
  }
}

TEST(Requests, FollowTheirForwardsToTheLastAnswer) {
  Team team("{agents: [a, b, c, d], links: [a -> b -> c -> d]}");
  const MessageId id = team.Ask("a", "b", "0");
  for (const auto& [from, to] : {std::pair("b", "c"), std::pair("c", "d")}) {
    const wire::Step forward{
        .send = {{.to = to, .body = Text(from), .forwards = team.Recv(from).id}}};
    ASSERT_EQ(team.Call(from, forward).error(), "");
    team.Exit(from, 0);
  }
  team.RestartBroker();
  const wire::Message last = team.Recv("d");
  team.Call("d", wire::Stream{last.id, {"so far"}});
  EXPECT_THAT(team.Call("a", wire::Follow{id}).As<wire::Follow::Answer>().pieces,
              ElementsAre(wire::Bytes{"so far"}));
  team.Reply("d", last.id, "done");
  EXPECT_EQ(BodyOf(team.Wait("a", id)), "done");
  EXPECT_EQ(team.Wait("a", id).from, "d");
  EXPECT_TRUE(team.Call("a", wire::Follow{id, 1}).As<wire::Follow::Answer>().ended);
}

TEST(Retention, DropsCollectedRepliesButNoMailAndNoUncollectedReply) {
  Team team(kPair, {.journal = 64 * kKiB});
  const MessageId collected = team.Ask("a", "b", "");
  const MessageId uncollected = team.Ask("a", "b", "");
  for (const MessageId id : {collected, uncollected})
    team.Reply("b", team.Recv("b").id, id.ToString());
  team.Wait("a", collected);
  team.Send("a", "operator", "unread");
  const auto churn = [&] {
    for (int i = 0; i < 300; ++i) team.Ack("b", (team.Send("c", "b", "noise"), team.Recv("b").id));
    for (const char* client : {"b", "c"}) team.Call(client, wire::Bye{});
    return team.store().rows.size();
  };
  const size_t rows = churn();
  EXPECT_LT(churn(), rows * 3 / 2);
  team.RestartBroker();
  EXPECT_TRUE(team.view().ReadEvents(0, false)->trimmed);
  EXPECT_THAT(team.Call("a", wire::Wait{{collected}}).error(), HasSubstr("no longer kept"));
  EXPECT_EQ(BodyOf(team.Wait("a", uncollected)), uncollected.ToString());
  EXPECT_EQ(BodyOf(team.Recv("operator")), "unread");
}

TEST(Grants, ComeWithDeliveryAlone) {
  Team team(kPair, {.artifacts = 10});
  Session& session = team.session();
  ASSERT_TRUE(team.Execute(AddArtifact{team.LifeOf("a"), "ref", {.size = 6, .cost = 6}}));
  EXPECT_FALSE(team.Execute(AddArtifact{team.LifeOf("a"), "other", {.size = 6, .cost = 6}}));
  EXPECT_THAT(team.Call("c", wire::Send{"b", {}, {{"f", "ref"}}}).error(), StartsWith("denied"));
  EXPECT_THAT(team.Call("a", wire::Send{"b", {}, {{"../f", "ref"}}}).error(),
              StartsWith("invalid"));
  team.Call("a", wire::Send{"b", {}, {{"f", "ref", 1}}});
  EXPECT_FALSE(session.view().FindGranted(team.LifeOf("b"), "ref"));
  EXPECT_THAT(team.Recv("b").artifacts, ElementsAre(wire::Attachment{"f", "ref", 6}));
  EXPECT_TRUE(session.view().FindGranted(team.LifeOf("b"), "ref"));
  EXPECT_FALSE(session.view().FindGranted(team.LifeOf("c"), "ref"));
}

TEST(Bounds, LimitWaitingAndRememberedCalls) {
  Team team(kPair, {.waiting_calls = 2, .remembered_calls = 5});
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(team.Call("c", wire::Recv{}).waiting());
  EXPECT_THAT(team.Call("c", wire::Recv{}).error(), HasSubstr("limits.waiting_calls"));
  for (int i = 0; i < 5; ++i) team.Send("a", "b", "");
  EXPECT_THAT(team.Call("a", wire::Send{"b"}).error(), HasSubstr("limits.remembered_calls"));
}

TEST(Store, ThatCannotBeReadYieldsNoEffects) {
  Team team(kPair);
  team.store().failure = Error{Code::kStorage, "a bad block"};
  team.session().Apply({.life = team.LifeOf("a"), .command = wire::Send{.to = "b", .key = "k"}},
                       team.now());
  team.store().failure.reset();
  EXPECT_EQ(team.session().TakeEffects().error().message, "a bad block");
}

}  // namespace
}  // namespace bulkhead::core
