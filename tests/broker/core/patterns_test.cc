#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using namespace testing;

constexpr char kWorkers[] =
    "{agents: {planner: {}, coder: {replicas: 2, restart: always}}, queues: [jobs],"
    " links: [planner -> jobs -> coder, planner -> coder]}";
constexpr char kRange[] =
    "{agents: {lead: {}, other: {}, coder: {replicas: 0..2}}, links: [lead -> coder, other -> "
    "coder]}";
constexpr char kBoard[] =
    "{agents: [a, b, reader], boards: [plan], queues: [jobs], links: [a -> plan -> reader,"
    " b -> plan, jobs -> a, jobs -> b, a -> reader]}";

TEST(Queue, HandsAJobOnWhenItsHolderDies) {
  Team team(kWorkers);
  const MessageId id = team.Ask("planner", "jobs", "fix the parser");
  EXPECT_THAT(team.Recv("coder.0"), IsMessage("fix the parser", 1));
  const Heard& other = team.Call("coder.1", wire::Recv{});
  team.Kill("coder.0");
  EXPECT_THAT(other.As<wire::Recv::Answer>().messages, ElementsAre(IsMessage("fix the parser", 2)));
  team.Pass(1s);
  EXPECT_THAT(team.Reply("coder.0", id, "late"), StartsWith("not_held"));
}

TEST(Queue, BuriesAMessageThatKillsEveryReaderAndLetsItBeRetried) {
  Team team(kWorkers);
  const Heard& asked = team.Call("planner", wire::Ask{"jobs", Text("poison")});
  team.Send("planner", "jobs", "behind");
  for (int attempt = 1; attempt <= 3; ++attempt) {
    EXPECT_THAT(team.Recv("coder.0"), IsMessage("poison", attempt));
    team.Kill("coder.0");
    team.Pass(1s);
  }
  EXPECT_THAT(asked.error(), StartsWith("dead: gave up after 3 attempts: coder.0 was killed"));
  EXPECT_THAT(team.Recv("coder.0"), IsMessage("behind", 1));

  team.RestartBroker();
  const MessageId id = team.Execute(control::DeadList{})->letters.at(0).id;
  ASSERT_TRUE(team.Execute(control::DeadRetry{id}));
  team.Settle();
  EXPECT_THAT(team.Recv("coder.1"), IsMessage("poison", 1));
  team.Reply("coder.1", id, "cured");
  EXPECT_EQ(BodyOf(team.Wait("planner", id)), "cured");
  EXPECT_EQ(team.view().Describe().dead_letters, 0);
}

TEST(Queue, BacksOffAfterANack) {
  Team team("{agents: [a], queues: {jobs: {backoff: 1s}}, links: [jobs -> a]}");
  const MessageId id = team.Send("operator", "jobs", "job");
  team.Recv("a");
  for (const Duration delay : {1s, 2s}) {
    team.Call("a", wire::Nack{id});
    team.Pass(delay - 1ms);
    EXPECT_EQ(BodyOf(team.Recv("a")), "nothing");
    team.Pass(1ms);
    EXPECT_EQ(BodyOf(team.Recv("a")), "job");
  }
}

TEST(Queue, TakesBackAJobWhoseLeaseIsNotRenewed) {
  Team team("{agents: [a, b], queues: {jobs: {lease: 10s}}, links: [jobs -> a, jobs -> b]}");
  const MessageId id = team.Send("operator", "jobs", "job");
  EXPECT_EQ(team.Recv("a").lease_ms, 10s);
  team.Pass(9s);
  team.Call("a", wire::Renew{id});
  team.Pass(9s);
  EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
  team.Pass(1s);
  EXPECT_THAT(team.Recv("b"), IsMessage("job", 2));
  EXPECT_EQ(team.Ack("b", id), "");
  EXPECT_THAT(team.Ack("a", id), StartsWith("not_held"));
}

TEST(Queue, WithoutReadersFailsRequestsAndKeepsTheRest) {
  Team team("{agents: [a, idle], queues: [jobs], links: [jobs -> a]}");
  const MessageId plain = team.Send("operator", "jobs", "");
  const Heard& asked = team.Call("operator", wire::Ask{"jobs"});
  team.Exit("a", 1);
  EXPECT_THAT(asked.error(), StartsWith("gone: nobody is left to read jobs: a exited with code 1"));
  EXPECT_EQ(team.State(plain), "queued");
}

TEST(Topic, GivesEachLivingReaderACopy) {
  Team team(
      "{agents: {a: {}, b: {replicas: 2}, c: {}}, topics: [news], links: [a -> news -> b, news -> "
      "c]}");
  team.Exit("c", 0);
  const MessageId id = team.Send("a", "news", "hello");
  for (const char* reader : {"b.0", "b.1"}) {
    EXPECT_EQ(team.State(id), "queued");
    const wire::Message copy = team.Recv(reader);
    EXPECT_EQ(copy.to + " " + copy.from + " " + BodyOf(copy), "news a hello");
    team.Ack(reader, copy.id);
  }
  EXPECT_EQ(team.State(id), "done");
  EXPECT_EQ(team.view().Describe().dead_letters, 0);
}

TEST(Replicas, AreReachedTogetherOrAlone) {
  Team team(kWorkers);
  team.Send("planner", "coder.1", "yours");
  team.Send("planner", "coder", "anyone's");
  EXPECT_EQ(BodyOf(team.Recv("coder.0")), "anyone's");
  EXPECT_EQ(BodyOf(team.Recv("coder.0")), "nothing");
  EXPECT_EQ(BodyOf(team.Recv("coder.1")), "yours");
  EXPECT_THAT(team.Call("planner", wire::Send{"coder.2"}).error(), HasSubstr("coder.0 to coder.1"));
  EXPECT_THAT(team.Call("planner", wire::Send{"coder.auth"}).error(), StartsWith("denied"));
}

TEST(Replicas, OfARangeFollowTheBacklogDownToZero) {
  Team team(kRange);
  EXPECT_THAT(team.Living(), ElementsAre("lead", "other"));
  team.Send("lead", "coder", "1");
  EXPECT_THAT(team.Living(), ElementsAre("coder.0", "lead", "other"));
  for (const char* body : {"2", "3"}) team.Send("lead", "coder", body);
  EXPECT_THAT(team.Living(), ElementsAre("coder.0", "coder.1", "lead", "other"));
  for (const char* who : {"coder.0", "coder.0", "coder.1"}) team.Ack(who, team.Recv(who).id);
  team.Call("coder.0", wire::Recv{});
  team.Pass(1h);
  // It has not asked for more, so it may still be at work.
  EXPECT_THAT(team.Living(), ElementsAre("coder.1", "lead", "other"));
  team.Call("coder.1", wire::Recv{});
  EXPECT_THAT(team.Living(), ElementsAre("lead", "other"));
  team.Send("lead", "coder.1", "4");
  EXPECT_EQ(BodyOf(team.Recv("coder.1")), "4");
}

TEST(Replicas, WithNamesLastUntilTheirCreatorStopsThem) {
  Team team(kRange);
  team.Send("lead", "coder.auth", "1");
  team.Ack("coder.auth", team.Recv("coder.auth").id);
  const Heard& next = team.Call("coder.auth", wire::Recv{});
  team.Pass(1h);
  team.Send("other", "coder.auth", "2");
  EXPECT_THAT(next.As<wire::Recv::Answer>().messages, ElementsAre(IsMessage("2", 1)));
  team.Send("lead", "coder.db", "");
  EXPECT_THAT(team.Call("lead", wire::Send{"coder.ui"}).error(), StartsWith("full"));
  EXPECT_THAT(team.Call("other", wire::Stop{"coder.auth"}).error(), StartsWith("denied"));
  EXPECT_EQ(team.Call("lead", wire::Stop{"coder.auth"}).error(), "");
  EXPECT_THAT(team.Living(), ElementsAre("coder.db", "lead", "other"));
  EXPECT_THAT(team.removed_volumes(), ElementsAre(StartsWith("coder.auth@")));
  EXPECT_EQ(team.view().Describe().dead_letters, 1);
}

TEST(Replicas, WithNamesKeepAVolumeThatHasUnsavedWorkWhenStopped) {
  Team team(kRange);
  team.Send("lead", "coder.auth", "1");
  const MessageId id = team.Recv("coder.auth").id;
  team.Ack("coder.auth", id);
  const std::string volume = team.view().PlaceOfInstance("coder.auth")->volume;
  team.LeaveUnsavedWork(volume);
  EXPECT_EQ(team.Call("lead", wire::Stop{"coder.auth"}).error(), "");
  team.RestartBroker();
  EXPECT_THAT(team.removed_volumes(), ElementsAre());
  EXPECT_EQ(team.view().kept_volumes().at(volume).why, KeptFor::kUnsaved);
  EXPECT_EQ(team.view().kept_volumes().at(volume).message, id);
}

TEST(Replicas, WithNamesTakeThePlaceOfAnIdleOne) {
  Team team("{agents: {coder: {replicas: 1..1}}}");
  team.Call("coder.0", wire::Recv{});
  team.Send("operator", "coder.auth", "");
  EXPECT_THAT(team.Living(), ElementsAre("coder.auth"));
  team.Send("operator", "coder", "shared");
  team.Recv("coder.auth");
  EXPECT_EQ(BodyOf(team.Recv("coder.auth")), "shared");
}

TEST(Fresh, AgentsGetOneMessageALifeAndKeepWhatFailed) {
  Team team("{agents: {task: {fresh: true, keep: failed}}}");
  EXPECT_THAT(team.Living(), IsEmpty());
  const std::vector ids = {team.Ask("operator", "task", "0"), team.Ask("operator", "task", "1")};
  for (const int exit_code : {0, 1}) {
    EXPECT_THAT(team.Recv("task"), IsMessage(std::to_string(exit_code), 1));
    EXPECT_EQ(BodyOf(team.Recv("task")), "nothing");
    team.Call("task", wire::Respond{.message = ids[exit_code], .exit_code = exit_code});
    team.Call("task", wire::Recv{});
  }
  EXPECT_THAT(team.Living(), IsEmpty());
  EXPECT_THAT(team.removed_volumes(), ElementsAre("task@1"));
  EXPECT_EQ(team.view().PlaceOfMessage(ids[0])->volume, "");
  EXPECT_EQ(team.view().PlaceOfMessage(ids[1])->volume, "task@2");
  EXPECT_EQ(team.Wait("operator", ids[1]).exit_code, 1);
}

TEST(Restart, BacksOffAndGivesUpOnACrashLoop) {
  Team team("{agents: {a: {restart: on-failure}}}");
  for (const Duration delay : {100ms, 200ms, 400ms, 800ms}) {
    team.Exit("a", 1);
    team.Pass(delay - 1ms);
    EXPECT_THAT(team.Living(), IsEmpty());
    team.Pass(1ms);
    EXPECT_THAT(team.Living(), ElementsAre("a"));
  }
  team.Exit("a", 1);
  EXPECT_THAT(*team.view().Describe().ended, HasSubstr("crash loop"));
  EXPECT_EQ(team.view().Describe().ok, false);
}

TEST(Session, EndsWithItsLeadOrAtItsTimeout) {
  Team team("{lead: a, timeout: 1h, agents: {a: {}, b: {timeout: 1m}}}");
  team.Pass(30s);
  team.RestartBroker();
  team.Pass(30s);
  EXPECT_THAT(team.Call("operator", wire::Ask{"b"}).error(), HasSubstr("b timed out after 1m"));
  team.Exit("a", 0);
  EXPECT_EQ(team.view().Describe().ended, "the lead, a, exited with code 0");
  team.Up();
  team.Pass(1h);
  EXPECT_EQ(team.view().Describe().ended, "the session timed out after 1h");
}

TEST(Session, GoesDownAndUpAtNoCostOfAnAttempt) {
  Team team(kWorkers);
  const Heard& asked = team.Call("operator", wire::Ask{"jobs", Text("job")});
  team.Recv("coder.0");
  team.Down();
  EXPECT_THAT(asked.error(), StartsWith("stopped"));
  EXPECT_THAT(team.Call("operator", wire::Send{"jobs"}).error(),
              HasSubstr("bulkhead up --name team"));
  team.RestartBroker();
  team.Up();
  EXPECT_THAT(team.Recv("coder.1"), IsMessage("job", 1));
}

TEST(Session, FollowsAChangedTopology) {
  Team team("{agents: [kept, changed, removed]}");
  const LifeId kept = team.LifeOf("kept");
  const MessageId lost = team.Send("operator", "removed", "");
  team.Send("operator", "changed", "job");
  team.Recv("changed");
  team.Change("{agents: [kept, changed, added]}", {"changed"});
  EXPECT_THAT(team.Living(), ElementsAre("added", "changed", "kept"));
  EXPECT_EQ(team.LifeOf("kept"), kept);
  EXPECT_THAT(team.Recv("changed"), IsMessage("job", 1));
  EXPECT_EQ(team.State(lost), "dead");
}

TEST(Board, LetsOneOfTwoWritersWin) {
  Team team(kBoard);
  EXPECT_EQ(team.Call("a", wire::BoardSet{"plan", "k", Text("a"), {}, 0}).error(), "");
  const wire::Failure lost =
      team.Call("b", wire::BoardSet{"plan", "k", Text("b"), {}, 0}).failure();
  EXPECT_EQ(lost.code, "conflict");
  EXPECT_EQ(lost.current->value, Text("a"));
  EXPECT_EQ(lost.current->version, 1);
  EXPECT_THAT(team.Call("reader", wire::BoardSet{"plan", "k"}).error(), StartsWith("denied"));
  team.Call("a", wire::BoardSet{.board = "plan", .key = "k", .deleted = true});
  EXPECT_THAT(team.Call("b", wire::BoardList{"plan"}).As<wire::BoardList::Answer>().entries,
              IsEmpty());
  EXPECT_EQ(
      team.Call("b", wire::BoardSet{"plan", "k", {}, {}, 0}).As<wire::BoardSet::Answer>().version,
      3);
}

TEST(Board, IsWatchedWithoutGaps) {
  Team team(kBoard);
  const Heard& first = team.Call("reader", wire::BoardWatch{"plan", "k"});
  for (const char* key : {"other", "k", "k", "other", "k"})
    team.Call("a", wire::BoardSet{"plan", key});
  team.RestartBroker();
  const uint64_t revision = first.As<wire::BoardWatch::Answer>().revision;
  EXPECT_THAT(
      team.Call("reader", wire::BoardWatch{"plan", "k", revision})
          .As<wire::BoardWatch::Answer>()
          .entries,
      ElementsAre(Field(&wire::BoardEntry::version, 2), Field(&wire::BoardEntry::version, 3)));
}

TEST(Lock, OutlastsARestartAndNotItsHolder) {
  Team team(kBoard);
  EXPECT_EQ(team.Call("a", wire::Lock{"plan", "k"}).error(), "");
  team.RestartBroker();
  const Heard& second = team.Call("b", wire::Lock{"plan", "k"});
  const Heard& third = team.Call("operator", wire::Lock{"plan", "k"});
  EXPECT_THAT(team.Call("b/2", wire::Unlock{"plan", "k"}).error(), StartsWith("not_held"));
  EXPECT_TRUE(second.waiting());
  team.Kill("a");
  EXPECT_EQ(second.error(), "");
  EXPECT_TRUE(third.waiting());
  team.Call("b", wire::Unlock{"plan", "k"});
  EXPECT_EQ(third.error(), "");
}

TEST(Step, HappensWhollyAndOnce) {
  Team team(kBoard);
  const MessageId job = team.Send("operator", "jobs", "job");
  team.Recv("a");
  wire::Step step{
      .ack = {job}, .send = {{"reader", Text("result")}}, .board_set = {{"plan", "k", {}, {}, 7}}};
  EXPECT_THAT(team.Call("a", step).error(), StartsWith("conflict"));
  EXPECT_EQ(team.State(job), "held");
  EXPECT_EQ(BodyOf(team.Recv("reader")), "nothing");

  step.board_set[0].if_version.reset();
  const std::string answer = team.Call("a", step).frame;
  team.RestartBroker();
  EXPECT_EQ(team.RepeatLastCall("a").frame, answer);
  EXPECT_THAT(team.Call("a", step).error(), StartsWith("not_held"));
  EXPECT_EQ(BodyOf(team.Recv("reader")), "result");
  EXPECT_EQ(BodyOf(team.Recv("reader")), "nothing");
}

}  // namespace
}  // namespace bulkhead::core
