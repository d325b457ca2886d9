// The orchestration library, against a real broker.

#include "frontends/library/team.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>

#include "agentlink/client/bodies.h"
#include "base/fd.h"
#include "base/units.h"
#include "frontends/library/control.h"
#include "protocol/control/calls.h"
#include "tests/agentlink/client/must.h"

namespace bulkhead {
namespace {

using agentlink::Pack;
using agentlink::Unpack;
using core::SessionState;
using testing::HasSubstr;

class TeamTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = std::filesystem::temp_directory_path() / "bulkhead-team-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    setenv("BULKHEAD_HOME", (folder_ / "home").c_str(), 1);
    setenv("XDG_CONFIG_HOME", folder_.c_str(), 1);
    setenv("PATH", BULKHEAD_PROGRAMS ":/usr/bin:/bin", 1);
    topology_.Name("team").Durability("process").Agent("echo").Run("agentlink serve -- cat");
  }
  void TearDown() override {
    Must(client::ShutDown({Must(Home::Open()), BULKHEAD_PROGRAMS}, false));
    std::filesystem::remove_all(folder_);
  }

  // Nothing if there is no such session.
  static std::optional<SessionState> StateOf(const std::string& session) {
    Result<Team> team = Team::Connect(session);
    if (!team && team.error().code == Code::kNotFound) return std::nullopt;
    return Must(Must(std::move(team)).Ps()).state;
  }

  std::filesystem::path folder_;
  TopologyBuilder topology_;
};

TEST_F(TeamTest, RemovesItsSessionOnceHoweverItIsMoved) {
  std::optional<Team> last;
  {
    Team first = Must(Team::Up(topology_));
    last.emplace(std::move(first));
  }
  EXPECT_EQ(StateOf("team"), SessionState::kRunning);
  EXPECT_EQ(Must(last->Ask({.to = "echo", .body = Pack("hi")})).body, Pack("hi"));
  last.reset();
  EXPECT_EQ(StateOf("team"), std::nullopt);
}

TEST_F(TeamTest, KeepsANamedSessionAndResumesIt) {
  Must(Must(Team::Up(topology_, {.name = "desk"})).Exec("echo", {"touch", "kept"}));
  EXPECT_EQ(StateOf("desk"), SessionState::kStopped);
  Team team = Must(Team::Up({.name = "desk"}));
  EXPECT_EQ(Must(team.Exec("echo", {"ls"})).out, "kept\n");
  team.SetEnding(Team::Ending::kRemove);
  Must(team.End());
  EXPECT_EQ(StateOf("desk"), std::nullopt);
}

TEST_F(TeamTest, MeansOneSessionForEver) {
  Team first = Must(Team::Up(topology_));
  Team joined = Must(Team::Connect("team"));
  Must(first.Remove());
  const Team second = Must(Team::Up(topology_, {.tied = true}));
  EXPECT_EQ(second.name(), "team");
  for (Team* stale : {&first, &joined}) {
    EXPECT_EQ(stale->Ps().error().code, Code::kNotFound);
    EXPECT_EQ(stale->Exec("echo", {"true"}).error().code, Code::kNotFound);
    Must(stale->Remove());
  }
  EXPECT_EQ(StateOf(second.id()), SessionState::kRunning);
}

TEST_F(TeamTest, KeepsASessionThatHasUnsavedWork) {
  Must(Must(Team::Up(topology_)).Snapshot());
  EXPECT_EQ(StateOf("team"), SessionState::kStopped);
}

TEST_F(TeamTest, LeavesALaterSessionOfTheSameNameAlone) {
  Team first = Must(Team::Up(topology_));
  Must(Must(Team::Connect("team")).Remove());
  const Team second = Must(Team::Up(topology_));
  ASSERT_EQ(second.name(), "team");
  Must(first.End());
  EXPECT_EQ(StateOf("team"), SessionState::kRunning);
}

TEST_F(TeamTest, KeepsItsSessionWhenAnExceptionPasses) {
  const auto work = [&] {
    const Team team = Must(Team::Up(topology_));
    throw std::logic_error("passing");
  };
  EXPECT_THROW(work(), std::logic_error);
  EXPECT_EQ(StateOf("team"), SessionState::kStopped);
}

TEST_F(TeamTest, LeavesNothingWhenItCannotStart) {
  EXPECT_THAT(Team::Up(topology_, {.sandbox = "tent"}).error().message, HasSubstr("tent"));
  EXPECT_EQ(Team::Up(UpOptions()).error().code, Code::kInvalid);
  EXPECT_THAT(Team::Up(folder_ / "absent.yaml").error().message, HasSubstr("absent.yaml"));
  topology_.Agent("broken").Run({"no-such-program"});
  EXPECT_THAT(Team::Up(topology_).error().message, HasSubstr("broken could not start"));
  EXPECT_EQ(StateOf("team"), std::nullopt);

  setenv("PATH", folder_.c_str(), 1);
  EXPECT_THAT(Team::Up(topology_).error().message, HasSubstr("not on PATH"));
  EXPECT_EQ(Team::Connect("team", BULKHEAD_PROGRAMS "/bulkhead").error().code, Code::kNotFound);
}

TEST_F(TeamTest, TakesParamsAndSecretsForAFile) {
  topology_.Param("who", nullptr).Agent("echo").Env("WHO", Setting::Param("who"));
  topology_.Agent("echo").Secret("A", "MADE_UP_A").Secret("B", "MADE_UP_B");
  const std::filesystem::path file = folder_ / "team.json";
  Must(ReplaceFile(file, topology_.ToJson(), false));
  UpOptions options{.params = {{"who", "me"}}, .secrets = {{"MADE_UP_A", "given"}}};
  EXPECT_THAT(Team::Up(file, options).error().message, HasSubstr("MADE_UP_B"));

  setenv("MADE_UP_A", "loses", 1);
  setenv("MADE_UP_B", "inherited", 1);
  options.sandbox = "local";
  Team team = Must(Team::Up(file, options));
  EXPECT_EQ(Must(team.Exec("echo", {"printenv", "WHO", "A", "B"})).out, "me\ngiven\ninherited\n");
  EXPECT_THAT(team.warnings(), testing::Contains(HasSubstr("sandbox")));
}

TEST_F(TeamTest, ExecsWithLargeInputAndWithinItsBounds) {
  Team team = Must(Team::Up(topology_));
  const std::string input(3 * kMiB, '\xff');
  EXPECT_TRUE(Must(team.Exec("echo", {"cat"}, {.input = input})).out == input);
  const ExecResult deaf = Must(team.Exec("echo", {"sh", "-c", "echo no >&2; exit 3"}, {input}));
  EXPECT_EQ(deaf.exit_code, 3);
  EXPECT_EQ(deaf.err, "no\n");
  EXPECT_EQ(team.Exec("echo", {"sleep", "600"}, {.timeout = Duration(0)}).error().code,
            Code::kTimeout);
  EXPECT_FALSE(
      team.Exec("echo", {"sh", "-c", "echo so far; sleep 600"}, {.timeout = Duration(2000)}));
  EXPECT_EQ(team.last_exec().out, "so far\n");
  EXPECT_EQ(team.Exec("echo", {"cat"}, {.input = input, .max_output = 9}).error().code,
            Code::kTooLarge);
  EXPECT_THAT(team.Exec("nobody", {"true"}).error().message, HasSubstr("nobody"));
}

TEST_F(TeamTest, FollowsEventsThroughATimeoutAndARestart) {
  Team team = Must(Team::Up(topology_));
  Must(team.Ask({.to = "echo", .body = Pack("before")}));
  EventStream events = Must(team.Events({.follow = true, .from_end = true}));
  EXPECT_EQ(events.Next(Duration(1)).error().code, Code::kTimeout);
  Must(team.Ask({.to = "echo", .body = Pack("one")}));
  kill(Must(team.channel().Call(control::BrokerStatus{})).pid, SIGKILL);
  Must(team.Ask({.to = "echo", .body = Pack("two")}));
  EventStream history = Must(team.Events());
  Must(team.Down());

  const auto sent = [](EventStream& stream) {
    std::string bodies;
    while (const std::optional<Event> event = Must(stream.Next())) {
      if (event->kind != "sent") continue;
      bodies += Must(Unpack<std::string>(Must(Unpack<wire::Message>(event->fields)).body)) + ' ';
    }
    return bodies;
  };
  EXPECT_EQ(sent(events), "one two ");
  EXPECT_EQ(sent(history), "before one two ");
}

TEST_F(TeamTest, ShowsLogsAndDeadLettersAndPauses) {
  topology_.Agent("echo").Run("echo awake; exec agentlink serve -- false").Attempts(1);
  Team team = Must(Team::Up(topology_));
  EventStream events = Must(team.Events({.follow = true}));
  const auto await_dead = [&] {
    while (Must(events.Next()).value().kind != "dead") {
    }
  };
  const wire::MessageId id = Must(team.Send({.to = "echo"}));
  await_dead();
  EXPECT_EQ(Must(team.DeadLetters()).at(0).id, id);
  Must(team.Restart("echo"));
  EXPECT_EQ(Must(team.Ps()).agents.at(0).lives, 2);
  Must(team.Pause("echo"));
  EXPECT_EQ(Must(team.Ps()).agents.at(0).state, core::AgentState::kPaused);
  Must(team.Resume("echo"));
  Must(team.RetryDead(id));
  await_dead();
  Must(team.DropDead(id));
  EXPECT_TRUE(Must(team.DeadLetters()).empty());
  Must(team.Down());
  EXPECT_THAT(Must(team.Logs("echo")).at(0).data, testing::StartsWith("awake\n"));
}

TEST_F(TeamTest, WorksTheGuardsOfAFork) {
  TopologyBuilder topology;
  topology.Agent("a");
  topology.Agent("b");
  topology.Link("a", "b").Approve(true);
  Team team = Must(Team::Up(topology));
  for (const char* body : {"one", "two"}) Must(team.Exec("a", {"agentlink", "send", "b", body}));

  Team fork = Must(Team::Up({.name = Must(team.Fork(Must(team.Snapshot())))}));
  const std::vector<core::PendingMessage> pending = Must(fork.Approvals());
  ASSERT_EQ(pending.size(), 2);
  Must(fork.Reject(pending[0].id, "no"));
  Must(fork.Approve(pending[1].id));
  EXPECT_EQ(Must(fork.Exec("b", {"agentlink", "recv"})).out, "two");
  EXPECT_EQ(Must(fork.Budget({.messages = 9})).at(0).limits.messages, 9);
  EXPECT_EQ(Must(team.Approvals()).size(), 2);
}

struct Finding {
  std::string file;
  std::vector<int> lines;
  std::optional<double> weight;

  bool operator==(const Finding&) const = default;
  BH_FIELDS(file, lines, weight)
};

TEST(Bodies, CarryAStructAndNameWhatDoesNotFit) {
  const Finding finding{"a.cc", {3, -5}, 0.5};
  EXPECT_EQ(Must(Unpack<Finding>(Pack(finding))), finding);
  EXPECT_EQ(Unpack<int>(Pack("text")).error().message.substr(0, 16), "the body must be");
  EXPECT_EQ(Unpack<Finding>(Pack(std::map<std::string, int>{{"file", 1}})).error().message,
            "file must be a string");
}

}  // namespace
}  // namespace bulkhead
