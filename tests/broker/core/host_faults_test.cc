// What the core makes of logouts, reboots, shortages, restarts, commands and clocks.

#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const LifeOutcome kInterrupted{.how = "was signalled", .interrupted = true};
const LifeOutcome kShortOfProcesses{.how = "lacked processes", .shortage = "free processes"};
const LifeOutcome kNoSandbox{.how = "could not get a sandbox", .no_sandbox = true};

void End(Team& team, const std::string& instance, const LifeOutcome& ending) {
  team.Execute(EndLife{team.LifeOf(instance), ending});
  team.Settle();
}

std::string Restart(Team& team, const std::string& agent, bool fresh = false) {
  const Result<void> restarted = team.Execute(control::RestartAgent{agent, fresh});
  team.Settle();
  return restarted ? "" : restarted.error().message;
}

void Enter(Team& team, const std::string& instance, bool entered) {
  team.Execute(NoteEntered{team.LifeOf(instance), entered});
  team.Settle();
}

TEST(Interruption, OfEveryLifeIsLikeDown) {
  Team team("{lead: a, agents: {a: {attempts: 1}, b: {}}}");
  team.Send("operator", "a", "held");
  team.Recv("a");
  End(team, "a", kInterrupted);
  End(team, "b", kInterrupted);
  const SessionInfo info = team.view().Describe();
  EXPECT_EQ(info.state, SessionState::kStopped);
  EXPECT_EQ(info.ok, std::nullopt);
  EXPECT_EQ(info.dead_letters, 0);
  team.Up();
  EXPECT_THAT(team.Recv("a"), IsMessage("held", 1));
}

TEST(Interruption, OfSomeLivesStartsThoseAgain) {
  Team team("agents: [a, b]");
  const LifeId spared = team.LifeOf("b");
  team.Send("operator", "a", "held");
  team.Recv("a");
  End(team, "a", kInterrupted);
  EXPECT_THAT(team.Living(), ElementsAre("b"));
  team.Pass(5s);
  EXPECT_THAT(team.Recv("a"), IsMessage("held", 1));
  EXPECT_EQ(team.LifeOf("b"), spared);
}

TEST(Interruption, StartsNoOtherPlaceOfARangeMeanwhile) {
  Team team("agents: {a: {}, w: {replicas: 0..3}}");
  team.Send("operator", "w", "job");
  team.Recv("w.0");
  End(team, "w.0", kInterrupted);
  EXPECT_THAT(team.Living(), ElementsAre("a"));
}

TEST(Interruption, IsResumedByAServiceWithNothingRevivedOrUnpaused) {
  Team team("agents: [a, done, paused]");
  team.Exit("done", 0);
  ASSERT_TRUE(team.Execute(control::Pause{"paused"}));
  End(team, "a", kInterrupted);
  End(team, "paused", kInterrupted);
  team.RestartBroker();
  EXPECT_EQ(team.view().state(), SessionState::kStopped);
  team.options().resumes = true;
  team.RestartBroker();
  team.Pass(5s);
  EXPECT_THAT(team.Living(), ElementsAre("a"));
}

TEST(Interruption, IsNotResumedAfterDown) {
  Team team("agents: [a]");
  End(team, "a", kInterrupted);
  team.Down();
  team.options().resumes = true;
  team.RestartBroker();
  EXPECT_EQ(team.view().state(), SessionState::kStopped);
}

TEST(Interruption, OutrunsEveryDeadlineThatPassedWhileTheMachineWasOff) {
  Team team("{timeout: 1m, agents: {a: {timeout: 1m, message_timeout: 1m, attempts: 1}}}");
  team.Ask("operator", "a", "held");
  team.Recv("a");
  team.options().resumes = true;
  team.Reboot(1h);
  team.Pass(5s);
  EXPECT_THAT(team.Recv("a"), IsMessage("held", 1));
}

TEST(Interruption, WaitsForWhatTheSandboxNeededUntilSomeoneIsThereToBeTold) {
  Team team("agents: [a]");
  team.options().resumes = true;
  team.Send("operator", "a", "job");
  team.Reboot(1min);
  for (int start = 0; start < 8; ++start) {
    team.Pass(5s);
    End(team, "a", kNoSandbox);
    EXPECT_EQ(team.view().Describe().agents[0].waits_for, "a sandbox");
  }
  EXPECT_EQ(Restart(team, "a"), "");
  End(team, "a", kNoSandbox);
  EXPECT_EQ(team.view().Describe().agents[0].state, AgentState::kExited);
}

TEST(Interruption, DoesNotExcuseALimitThatWasHit) {
  Team team("agents: [hog, b]");
  team.Execute(NoteVanished{team.LifeOf("hog")});
  End(team, "hog", {.how = "ran out of memory", .limit = wire::Ended::kMemory});
  EXPECT_EQ(team.view().Describe().agents[0].state, AgentState::kExited);
}

TEST(Shortage, EndsNoAgentHoweverLongItLasts) {
  for (const std::string agent : {"{}", "{fresh: true, keep: failed}", "{replicas: 0..8}"}) {
    Team team("agents: {w: " + agent + "}");
    team.Send("operator", "w", "job");
    const std::string instance = team.Living().at(0);
    for (int start = 0; start < 20; ++start) {
      End(team, instance, kShortOfProcesses);
      EXPECT_THAT(team.Living(), IsEmpty());
      EXPECT_EQ(team.view().Describe().agents[0].waits_for, "free processes");
      team.Pass(5s);
    }
    EXPECT_THAT(team.Recv(instance), IsMessage("job", 1));
    EXPECT_EQ(team.view().Describe().kept_volumes, 0);
  }
}

TEST(Shortage, TakesBackOnlyWhatThatLifeHolds) {
  Team team("agents: {a: {attempts: 1}, b: {}}");
  const MessageId id = team.Send("operator", "a", "job");
  team.Recv("a");
  team.Execute(ReturnForShortage{team.LifeOf("b"), id, "processes"});
  team.Settle();
  EXPECT_EQ(team.State(id), "held");
  team.Execute(ReturnForShortage{team.LifeOf("a"), id, "processes"});
  team.Settle();
  EXPECT_EQ(team.Call("a", wire::Nack{id}).error(), "");
  EXPECT_EQ(BodyOf(team.Recv("a")), "nothing");
  team.Pass(1s);
  EXPECT_THAT(team.Recv("a"), IsMessage("job", 1));
}

TEST(Outage, AHolderMayStillRenewALeaseThatRanOutWhileNoBrokerRan) {
  Team team("{agents: [w], queues: {jobs: {lease: 3s}}, links: [jobs -> w]}");
  const MessageId id = team.Send("operator", "jobs", "job");
  team.Recv("w");
  team.options().clock = [&] { return team.now() + 1min; };
  team.RestartBroker();
  team.Execute(Tick{});
  team.Settle();
  EXPECT_EQ(team.Call("w", wire::Renew{id}).error(), "");
}

TEST(Restarting, CostsNoAttemptAndSparesTheOthers) {
  Team team("agents: {w: {replicas: 2, attempts: 1}}");
  const LifeId spared = team.LifeOf("w.1");
  team.Send("operator", "w.0", "job");
  team.Recv("w.0");
  EXPECT_EQ(Restart(team, "w.0"), "");
  EXPECT_THAT(team.Recv("w.0"), IsMessage("job", 1));
  EXPECT_EQ(team.LifeOf("w.1"), spared);
  EXPECT_THAT(team.emptied_volumes(), IsEmpty());
  EXPECT_EQ(Restart(team, "w", /*fresh=*/true), "");
  EXPECT_THAT(team.emptied_volumes(), ElementsAre("w.0", "w.1"));
}

TEST(Restarting, GoesOnWithASessionThatEndedByItself) {
  Team team("{lead: a, agents: [a, b, c]}");
  team.Exit("c", 0);
  team.Exit("a", 1);
  EXPECT_THAT(Restart(team, "b"), HasSubstr("up --name"));
  EXPECT_EQ(Restart(team, "a"), "");
  EXPECT_THAT(team.Living(), ElementsAre("a", "b"));
  team.Down();
  EXPECT_THAT(Restart(team, "a"), HasSubstr("up --name"));
}

TEST(Entered, AReplicaIsRetiredOnlyAfterItsCommand) {
  Team team("agents: {w: {replicas: 0..2}}");
  team.Execute(StartForCommand{"w"});
  team.Settle();
  team.Call("w.0", wire::Recv{});
  team.Pass(1h);
  Enter(team, "w.0", false);
  EXPECT_THAT(team.Living(), ElementsAre("w.0"));
  team.Pass(6s);
  EXPECT_THAT(team.Living(), IsEmpty());
}

TEST(Entered, AFreshLifeOutlastsItsMessage) {
  Team team("agents: {w: {fresh: true}}");
  const MessageId id = team.Ask("operator", "w", "job");
  team.Recv("w");
  Enter(team, "w", true);
  team.Reply("w", id, "done");
  team.Call("w", wire::Recv{});
  team.Pass(1h);
  EXPECT_EQ(team.view().Describe().agents[0].waits_for, "a command in it to end");
  Enter(team, "w", false);
  EXPECT_THAT(team.Living(), IsEmpty());
}

TEST(Clocks, TheWallClockDatesEventsAndEndsNothing) {
  Team team("{timeout: 1m, agents: {a: {timeout: 1m, message_timeout: 1m}}}");
  team.options().clock = [&] { return team.now(); };
  team.RestartBroker();
  const MessageId id = team.Send("operator", "a", "job");
  team.Recv("a");
  team.session().Execute(Tick{}, team.now() + 24h);
  team.Settle();
  EXPECT_EQ(team.State(id), "held");
  const uint64_t cursor = team.view().ReadEvents(std::nullopt, false)->cursor;
  ASSERT_TRUE(team.session().Execute(control::Pause{"a"}, team.now() + 24h));
  team.Settle();
  const wire::Body event = team.view().ReadEvents(cursor, false)->events.at(0);
  EXPECT_EQ(wire::Decode<EventHeader>(event.packed())->at, team.now() + 24h);
}

TEST(Clocks, ABackOffFromAClockThatWasAheadEnds) {
  Team team("agents: [a]");
  const MessageId id = team.Send("operator", "a", "job");
  team.Recv("a");
  team.Call("a", wire::Nack{id});
  team.Reboot(-30min);
  team.Up();
  EXPECT_THAT(team.Recv("a"), IsMessage("job", 2));
}

}  // namespace
}  // namespace bulkhead::core
