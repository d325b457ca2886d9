#include <nlohmann/json.hpp>

#include "broker/core/send_keys.h"
#include "tests/broker/core/team.h"

namespace bulkhead::core {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kKeyed =
    "{agents: {a: {restart: always}, b: {}, w: {replicas: 2}}, links: [a -> b, w -> b]}";

const Heard& SendKeyed(Team& team, const std::string& who, wire::Body body) {
  return team.Call(who, wire::Send{.to = "b", .body = std::move(body), .key = "k"});
}

MessageId IdOfSent(const Heard& heard) { return heard.As<wire::Send::Answer>().message; }

wire::Body PackedJson(std::string_view text) {
  std::string packed;
  nlohmann::ordered_json::to_msgpack(nlohmann::ordered_json::parse(text), packed);
  return wire::Body::Packed(packed);
}

TEST(Keys, RefuseAnotherBodyAndNameTheFirstMessage) {
  for (const char* who : {"a", "operator"}) {
    Team team(kKeyed);
    const MessageId first = IdOfSent(SendKeyed(team, who, Text("first")));
    team.RestartBroker();
    const Heard& second = SendKeyed(team, who, Text("second"));
    EXPECT_THAT(second.error(), AllOf(StartsWith("conflict"), HasSubstr(first.ToString())));
    EXPECT_EQ(second.failure().request, first);
    EXPECT_EQ(IdOfSent(SendKeyed(team, who, Text("first"))), first);
    EXPECT_EQ(BodyOf(team.Recv("b")), "first");
    EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
  }
}

TEST(Keys, RefuseOtherAttachmentsButNotAnotherOrder) {
  Team team(kKeyed);
  const std::string one = "sha256:" + std::string(64, '1');
  const std::string two = "sha256:" + std::string(64, '2');
  for (const std::string& ref : {one, two}) {
    ASSERT_TRUE(team.Execute(AddArtifact{team.LifeOf("a"), ref, {.size = 5}}));
  }
  const auto send = [&](std::vector<wire::Attachment> files) -> const Heard& {
    return team.Call("a", wire::Send{"b", Text("same"), std::move(files), "k"});
  };
  const MessageId first = IdOfSent(send({{"x", one}, {"y", two}}));
  EXPECT_EQ(IdOfSent(send({{"y", two}, {"x", one}})), first);
  EXPECT_THAT(send({{"x", two}, {"y", one}}).error(), StartsWith("conflict"));
  EXPECT_THAT(send({{"x", one}}).error(), StartsWith("conflict"));
  EXPECT_THAT(send({{"x", one}, {.name = "y", .ref = two, .executable = true}}).error(),
              StartsWith("conflict"));
}

TEST(Keys, CompareValuesAndNotHowTheyWerePacked) {
  Team team(kKeyed);
  const MessageId first = IdOfSent(SendKeyed(team, "a", PackedJson(R"({"n":2,"l":[-1,"x"]})")));
  EXPECT_EQ(IdOfSent(SendKeyed(team, "a", PackedJson(R"({"l":[-1.0,"x"],"n":2.0})"))), first);
  for (const char* other : {R"({"n":2,"l":["x",-1]})", R"({"l":2,"n":[-1,"x"]})",
                            R"({"n":"2","l":[-1,"x"]})", R"({"n":2.5,"l":[-1,"x"]})"}) {
    EXPECT_THAT(SendKeyed(team, "a", PackedJson(other)).error(), StartsWith("conflict")) << other;
  }
}

// A change here would make every stored key refuse its own message.
TEST(Keys, HaveADigestThatNeverChanges) {
  const wire::StepSend send{.body = PackedJson(R"({"a":[1,-2,0.5,true,null,"x"]})"),
                            .artifacts = {{"name", "sha256:00"}},
                            .template_ = "base"};
  EXPECT_EQ(DigestOf(send), 0x88e85fed9f0673dfU);
}

TEST(Keys, UndoAWholeStepThatReusesOne) {
  Team team(kKeyed);
  const MessageId job = team.Send("operator", "a", "job");
  team.Recv("a");
  const auto step = [&](const char* one, const char* other) -> const Heard& {
    return team.Call(
        "a",
        wire::Step{.ack = {job}, .send = {{"b", Text(one), {}, "k"}, {"b", Text(other), {}, "k"}}});
  };
  EXPECT_THAT(step("x", "y").error(), StartsWith("conflict"));
  EXPECT_EQ(team.State(job), "held");
  const auto ids = step("x", "x").As<wire::Step::Answer>().messages;
  EXPECT_THAT(ids, testing::ElementsAre(team.Recv("b").id, ids.at(0)));
  EXPECT_EQ(BodyOf(team.Recv("b")), "nothing");
}

TEST(Keys, LetALaterLifeReword) {
  Team team(kKeyed);
  const MessageId first = IdOfSent(SendKeyed(team, "a", Text("fix it")));
  team.Kill("a");
  team.Pass(1s);
  EXPECT_EQ(IdOfSent(SendKeyed(team, "a", Text("please fix it"))), first);
}

TEST(Keys, LetALaterAttemptRewordAndNoOtherWork) {
  Team team(kKeyed);
  const MessageId job = team.Send("operator", "w", "job");
  team.Recv("w.0");
  const MessageId first = IdOfSent(SendKeyed(team, "w.0", Text("fix it")));
  EXPECT_THAT(SendKeyed(team, "w.0", Text("in the same attempt")).error(), StartsWith("conflict"));
  EXPECT_THAT(SendKeyed(team, "w.1", Text("from a colleague")).error(), StartsWith("conflict"));
  for (const auto& [holder, next] : {std::pair("w.0", "w.0"), std::pair("w.0", "w.1")}) {
    team.Call(holder, wire::Nack{job});
    team.Pass(1min);
    team.Recv(next);
    EXPECT_EQ(IdOfSent(SendKeyed(team, next, Text("please fix it"))), first);
  }
  team.Ack("w.1", job);
  EXPECT_EQ(IdOfSent(SendKeyed(team, "w.1", Text("after the ack"))), first);
  team.Send("operator", "w.1", "another job");
  team.Recv("w.1");
  EXPECT_THAT(SendKeyed(team, "w.1", Text("for that job")).error(), StartsWith("conflict"));
}

TEST(Keys, KeepTheirReplyWhenTheJournalIsTrimmed) {
  Team team(kKeyed, {.journal = 16 * kKiB});
  const wire::Ask ask{.to = "b", .body = Text("q"), .key = "k"};
  const Heard& asked = team.Call("a", ask);
  team.Reply("b", team.Recv("b").id, "kept");
  EXPECT_EQ(BodyOf(*asked.As<wire::Ask::Answer>().reply), "kept");
  const MessageId plain = team.Ask("a", "b", "without a key");
  team.Reply("b", team.Recv("b").id, "trimmed");
  team.Wait("a", plain);
  for (int i = 0; i < 100; ++i) {
    team.Send("a", "b", std::string(1000, 'x'));
    team.Ack("b", team.Recv("b").id);
  }
  team.RestartBroker();
  EXPECT_THAT(team.Call("a", wire::Wait{{plain}}).error(), HasSubstr("no longer kept"));
  EXPECT_EQ(BodyOf(team.Call("a", ask).As<wire::Ask::Answer>().reply.value()), "kept");
}

TEST(Keys, MailTheReplyToWhoeverTookTheWorkOver) {
  Team team(kKeyed);
  const wire::Ask ask{.to = "b", .key = "k", .detach = true, .mail = true};
  const MessageId job = team.Send("operator", "w", "job");
  const auto attempt = [&](const char* who) {
    team.Pass(1min);
    EXPECT_EQ(team.Recv(who).id, job);
    return team.Call(who, ask).As<wire::Ask::Answer>().message;
  };
  const MessageId request = attempt("w.0");
  team.Call("w.0", wire::Nack{job});
  EXPECT_EQ(attempt("w.1"), request);
  team.Reply("b", team.Recv("b").id, "answer");
  EXPECT_EQ(BodyOf(team.Recv("w.0")), "nothing");
  const wire::Message mail = team.Recv("w.1");
  EXPECT_EQ(mail.reply_to, request);
  team.Ack("w.1", mail.id);
  team.Call("w.1", ask);
  EXPECT_EQ(BodyOf(team.Recv("w.1")), "nothing");

  team.Call("w.1", wire::Nack{job});
  EXPECT_EQ(attempt("w.1"), request);
  team.Call("w.1", ask);
  EXPECT_EQ(BodyOf(team.Recv("w.1")), "answer");
  EXPECT_EQ(BodyOf(team.Recv("w.1")), "nothing");
}

}  // namespace
}  // namespace bulkhead::core
