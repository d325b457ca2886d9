// A message chooses the template of the fresh life that takes it.

#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

std::string WithTemplates(const std::string& task) {
  return "{templates: {py: {}, go: {}, private: {}}, queues: [jobs], agents: {boss: {}, task: " +
         task + "}, links: [boss -> task, boss -> jobs -> task]}";
}

const Heard& AskIn(Team& team, const std::string& base, const std::string& to = "task") {
  return team.Call("boss",
                   wire::Ask{.to = to, .body = Text(base), .detach = true, .template_ = base});
}

// Of the lives of `task`.
std::vector<std::string> TemplatesInUse(Team& team) {
  std::vector<std::string> bases;
  for (const InstanceRef& place : team.view().Lives()) {
    if (place.instance != "boss") bases.push_back(place.base.value_or("py"));
  }
  return bases;
}

// Answers the one message of a life, which then ends.
std::string ServeOne(Team& team, const std::string& who = "task") {
  const wire::Message message = team.Recv(who);
  EXPECT_EQ(team.Reply(who, message.id, "done"), "");
  team.Call(who, wire::Recv{});
  return BodyOf(message);
}

TEST(MessageTemplate, EachLifeHasTheOneThatItsMessageAsksFor) {
  Team team(WithTemplates("{fresh: true, template: [py, go]}"));
  for (const std::string base : {"go", "py", "go"}) {
    EXPECT_EQ(AskIn(team, base).error(), "");
    EXPECT_THAT(TemplatesInUse(team), ElementsAre(base));
    EXPECT_EQ(ServeOne(team), base);
  }
  team.Ask("boss", "task", "any");
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("py"));
}

TEST(MessageTemplate, ABacklogIsServedInTheOrderSent) {
  Team team(WithTemplates("{fresh: true, template: [py, go]}"));
  const std::vector<std::string> bases = {"go", "py", "go", "go", "py", "py", "go"};
  for (const std::string& base : bases) AskIn(team, base);
  for (const std::string& base : bases) {
    EXPECT_THAT(TemplatesInUse(team), ElementsAre(base));
    EXPECT_EQ(ServeOne(team), base);
  }
  EXPECT_THAT(TemplatesInUse(team), IsEmpty());
}

TEST(MessageTemplate, ALifeLeavesOlderMailForAnotherTemplate) {
  Team team(WithTemplates("{fresh: true, replicas: 2, template: [py, go]}"));
  AskIn(team, "go");
  AskIn(team, "py");
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("go", "py"));
  EXPECT_EQ(ServeOne(team, "task.1"), "py");
  EXPECT_EQ(ServeOne(team, "task.0"), "go");
}

TEST(MessageTemplate, AWaitingLifeMakesWayForOneThatIsNeeded) {
  Team team(WithTemplates("{fresh: true, replicas: 1..1, template: [py, go]}"));
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("py"));
  team.Call("task.0", wire::Recv{});
  AskIn(team, "go");
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("go"));
  EXPECT_EQ(ServeOne(team, "task.0"), "go");
}

TEST(MessageTemplate, HoldsAcrossADeathAndABrokerRestart) {
  Team team(WithTemplates("{fresh: true, template: [py, go]}"));
  AskIn(team, "go");
  team.RestartBroker();
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("go"));
  EXPECT_THAT(team.Recv("task"), IsMessage("go", 1));
  team.Kill("task");
  team.RestartBroker();
  EXPECT_THAT(TemplatesInUse(team), ElementsAre("go"));
  EXPECT_THAT(team.Recv("task"), IsMessage("go", 2));
}

TEST(MessageTemplate, GoesThroughAQueue) {
  Team team(WithTemplates("{fresh: true, replicas: 2, template: [py, go]}"));
  EXPECT_EQ(AskIn(team, "go", "jobs").error(), "");
  EXPECT_EQ(AskIn(team, "py", "jobs").error(), "");
  EXPECT_THAT(TemplatesInUse(team), UnorderedElementsAre("py", "go"));
}

TEST(MessageTemplate, OnlyThoseThatTheTopologyAllowsCanBeChosen) {
  Team team(WithTemplates("{fresh: true, template: [py, go]}"));
  for (const char* base : {"private", "host", "docker://gcc:12", "/", ""}) {
    EXPECT_THAT(AskIn(team, base).error(), HasSubstr("denied: task has no template")) << base;
  }
  EXPECT_THAT(TemplatesInUse(team), IsEmpty());

  Team lasting(WithTemplates("{template: py}"));
  EXPECT_THAT(AskIn(lasting, "py").error(), HasSubstr("only a message for a `fresh` agent"));
}

TEST(MessageTemplate, MailForOneThatLeftTheTopologyIsADeadLetterUntilItIsBack) {
  for (const char* to : {"task", "jobs"}) {
    Team team(WithTemplates("{fresh: true, template: [py, go]}"));
    AskIn(team, "py", to);
    const MessageId request = AskIn(team, "go", to).As<wire::Ask::Answer>().message;
    team.Change(WithTemplates("{fresh: true, template: py}"));
    EXPECT_EQ(team.State(request), "dead");
    EXPECT_THAT(team.Wait("boss", request).error.value_or(""),
                HasSubstr("no longer has the template go"));
    EXPECT_EQ(ServeOne(team), "py");
    EXPECT_THAT(TemplatesInUse(team), IsEmpty());

    const auto early = team.Execute(control::DeadRetry{request});
    ASSERT_FALSE(early);
    EXPECT_THAT(early.error().message, HasSubstr("put it back with `bulkhead up FILE"));
    team.Change(WithTemplates("{fresh: true, template: [py, go]}"));
    ASSERT_TRUE(team.Execute(control::DeadRetry{request}));
    team.Settle();
    EXPECT_THAT(TemplatesInUse(team), ElementsAre("go"));
  }
}

TEST(MessageTemplate, HeldMailThatComesBackAfterItsTemplateHasLeftIsADeadLetterToo) {
  Team team(WithTemplates("{fresh: true, template: [py, go]}"));
  const MessageId request = AskIn(team, "go").As<wire::Ask::Answer>().message;
  team.Recv("task");
  team.Change(WithTemplates("{}"));
  team.RestartBroker();
  EXPECT_EQ(team.State(request), "held");
  team.Change(WithTemplates("{}"), {"task"});
  EXPECT_EQ(team.State(request), "dead");
}

TEST(FreshAgent, AtRestItsRowCountsTheMessagesOfAllItsLives) {
  Team team(WithTemplates("{fresh: true, replicas: 2}"));
  team.Ask("boss", "task", "one");
  team.Ask("boss", "task", "two");
  ServeOne(team, "task.0");
  ServeOne(team, "task.1");
  EXPECT_EQ(team.view().Describe().agents.back().received, 2);
}

}  // namespace
}  // namespace bulkhead::core
