#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr char kWatched[] =
    "{agents: {boss: {}, writer: {}, press: {}, clerk: {replicas: 0..1}}, queues: [jobs],"
    " topics: [news], links: [boss -> writer, jobs -> press, news -> press, news -> boss,"
    " {from: writer, to: press, approve: true}, {from: writer, to: jobs, approve: true},"
    " {from: writer, to: news, approve: true}, {from: writer, to: clerk, approve: true}]}";

// These give the error's code, if there is one.
std::string Approve(Team& team, MessageId id) {
  const auto done = team.Execute(control::Approve{id});
  team.Settle();
  return done ? "" : std::string(CodeName(done.error().code));
}

std::string Reject(Team& team, MessageId id, const std::string& reason) {
  const auto done = team.Execute(control::Reject{id, reason});
  team.Settle();
  return done ? "" : std::string(CodeName(done.error().code));
}

std::vector<std::string> PendingBodies(Team& team, std::optional<MessageId> after = {}) {
  const std::vector<PendingMessage> messages = team.Execute(control::Approvals{after})->messages;
  std::vector<std::string> bodies;
  bodies.reserve(messages.size());
  for (const PendingMessage& message : messages) bodies.push_back(BodyOf(message));
  return bodies;
}

TEST(Approval, HoldsAMessageAcrossRestartsUntilItIsReleased) {
  Team team(kWatched);
  const MessageId id = team.Send("writer", "press", "draft");
  team.RestartBroker();
  team.Down();
  team.Up();
  EXPECT_EQ(BodyOf(team.Recv("press")), "nothing");
  EXPECT_EQ(team.State(id), "pending");
  EXPECT_EQ(team.view().Describe().approvals, 1);
  EXPECT_EQ(team.Execute(control::Approvals{})->messages.at(0).at, team.now());
  EXPECT_EQ(team.Ack("press", id).substr(0, 8), "not_held");

  EXPECT_EQ(Approve(team, id), "");
  team.RestartBroker();
  EXPECT_THAT(team.Recv("press"), IsMessage("draft", 1));
  EXPECT_EQ(Approve(team, id), "not_found");
  EXPECT_EQ(Reject(team, id, "too late"), "not_found");
  EXPECT_EQ(team.view().Describe().approvals, 0);
}

TEST(Approval, HoldsNeitherTheOperatorsMessagesNorReplies) {
  Team team(kWatched);
  team.Send("operator", "press", "direct");
  EXPECT_EQ(BodyOf(team.Recv("press")), "direct");
  const MessageId id = team.Ask("writer", "press", "may I?");
  Approve(team, id);
  team.Reply("press", team.Recv("press").id, "yes");
  EXPECT_EQ(BodyOf(team.Wait("writer", id)), "yes");
}

TEST(Approval, LetsALaterMessageGoFirstAndKeepsTheRestInOrder) {
  Team team(kWatched);
  std::vector<MessageId> ids;
  for (const char* body : {"1", "2", "3", "4", "5"})
    ids.push_back(team.Send("writer", "jobs", body));
  EXPECT_THAT(PendingBodies(team, ids[2]), ElementsAre("4", "5"));
  Approve(team, ids[4]);
  EXPECT_EQ(BodyOf(team.Recv("press")), "5");
  for (const size_t index : {3, 0, 2, 1}) Approve(team, ids[index]);
  for (const char* body : {"1", "2", "3", "4"}) EXPECT_EQ(BodyOf(team.Recv("press")), body);
}

TEST(Approval, TellsAnAskerWhyItWasRejected) {
  Team team(kWatched);
  const Heard& asked = team.Call("writer", wire::Ask{"press", Text("draft")});
  EXPECT_EQ(Reject(team, team.Execute(control::Approvals{})->messages.at(0).id, "too rude"), "");
  EXPECT_EQ(asked.error(), "rejected: the operator rejected the message to press: too rude");
  EXPECT_EQ(BodyOf(team.Recv("writer")), "nothing");
  EXPECT_EQ(team.view().Describe().dead_letters, 0);
}

TEST(Approval, TellsAPlainSenderByMailUnlessItHasExited) {
  Team team(kWatched);
  const MessageId first = team.Send("writer", "news", "one");
  const MessageId second = team.Send("writer", "press", "two");
  Reject(team, first, "untrue");
  const wire::Message notice = team.Recv("writer");
  EXPECT_EQ(notice.reply_to, first);
  EXPECT_EQ(notice.rejected, true);
  EXPECT_THAT(notice.error.value_or(""), HasSubstr("untrue"));
  EXPECT_EQ(team.Call("writer", wire::Status{first}).As<wire::Status::Answer>().reason,
            notice.error);
  team.Ack("writer", notice.id);
  team.Exit("writer", 0);
  Reject(team, second, "");
  EXPECT_EQ(team.view().Describe().dead_letters, 0);
}

TEST(Approval, EndsAForwardedRequestForItsFirstAsker) {
  Team team(kWatched);
  const Heard& asked = team.Call("boss", wire::Ask{"writer", Text("write")});
  team.Call(
      "writer",
      wire::Step{
          .send = {{.to = "press", .body = Text("draft"), .forwards = team.Recv("writer").id}}});
  EXPECT_EQ(BodyOf(team.Recv("press")), "nothing");
  Reject(team, team.Execute(control::Approvals{})->messages.at(0).id, "no");
  EXPECT_EQ(asked.failure().code, "rejected");
}

TEST(Approval, ForgetsACancelledMessage) {
  Team team(kWatched);
  const MessageId id = team.Send("writer", "press", "draft");
  team.Call("writer", wire::Cancel{id});
  EXPECT_THAT(PendingBodies(team), IsEmpty());
  EXPECT_EQ(Approve(team, id), "not_found");
}

TEST(Approval, FansATopicsMessageOutOnlyOnceReleased) {
  Team team(kWatched);
  const MessageId id = team.Send("writer", "news", "extra");
  EXPECT_EQ(BodyOf(team.Recv("boss")), "nothing");
  team.RestartBroker();
  Approve(team, id);
  EXPECT_EQ(BodyOf(team.Recv("boss")), "extra");
  team.Call("writer", wire::Cancel{id});
  EXPECT_EQ(BodyOf(team.Recv("press")), "nothing");
  EXPECT_EQ(team.State(id), "done");
}

TEST(Approval, CreatesNoInstanceAndGrantsNothingBeforeTheRelease) {
  Team team(kWatched);
  const std::string ref = "sha256:" + std::string(64, 'a');
  ASSERT_TRUE(team.Execute(AddArtifact{team.LifeOf("writer"), ref, {.size = 5}}));
  const MessageId file = team.Call("writer", wire::Send{"press", Text(""), {{"a.txt", ref}}})
                             .As<wire::Send::Answer>()
                             .message;
  const MessageId first = team.Send("writer", "clerk.one", "1");
  const MessageId second = team.Send("writer", "clerk.two", "2");
  EXPECT_THAT(team.Living(), SizeIs(3));
  team.Recv("press");
  EXPECT_FALSE(team.view().FindGranted(team.LifeOf("press"), ref));

  Approve(team, file);
  team.Recv("press");
  EXPECT_TRUE(team.view().FindGranted(team.LifeOf("press"), ref));
  Approve(team, first);
  EXPECT_EQ(BodyOf(team.Recv("clerk.one")), "1");
  EXPECT_EQ(Approve(team, second), "full");
  EXPECT_THAT(PendingBodies(team), ElementsAre("2"));
}

TEST(Approval, BoundsWhatWaitsAndWhatIsReleased) {
  Team team(kWatched, {.mailbox_messages = 1});
  const MessageId first = team.Send("writer", "press", "1");
  team.RestartBroker();
  EXPECT_THAT(team.Call("writer", wire::Send{.to = "press", .timeout_ms = 0s}).error(),
              HasSubstr("full: the link to press has 1 messages"));
  const Heard& second = team.Call("writer", wire::Send{"press", Text("2")});
  EXPECT_TRUE(second.waiting());
  Approve(team, first);
  const MessageId id = second.As<wire::Send::Answer>().message;
  EXPECT_EQ(Approve(team, id), "full");
  team.Ack("press", team.Recv("press").id);
  EXPECT_EQ(Approve(team, id), "");
}

TEST(Approval, KeepsARunFromEndingWhileAReaderCouldStillStart) {
  Team team("{agents: {a: {}, b: {fresh: true}}, links: [{from: a, to: b, approve: true}]}");
  team.Down();
  team.Execute(OpenSession{/*end_when_idle=*/true});
  team.Up();
  const MessageId id = team.Send("a", "b", "job");
  team.Exit("a", 0);
  EXPECT_EQ(team.view().state(), SessionState::kRunning);
  Reject(team, id, "no");
  EXPECT_EQ(team.view().state(), SessionState::kStopped);
}

}  // namespace
}  // namespace bulkhead::core
