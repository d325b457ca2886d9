// The library, on both transports, against a real broker.

#include "agentlink/client/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/fd.h"
#include "base/format.h"
#include "base/process.h"
#include "base/units.h"
#include "tests/agentlink/client/must.h"

namespace bulkhead::agentlink {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr std::string_view kTopology = R"(
name: team
durability: process
defaults: {sandbox: local}
agents: {lead: {}, coder: {}, pool: {replicas: 0..2}}
queues: {jobs: {lease: 1h}}
boards: [plan]
links: [lead -> coder, lead -> pool, lead -> jobs -> coder, lead -> plan, coder -> plan]
)";

class ClientTest : public testing::TestWithParam<TransportKind> {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "bulkhead-client-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    setenv("BULKHEAD_HOME", (folder_ / "home").c_str(), 1);
    setenv("XDG_CONFIG_HOME", folder_.c_str(), 1);
    Must(ReplaceFile(folder_ / "team.yaml", kTopology, false));
    Bulkhead("up \"$XDG_CONFIG_HOME/team.yaml\" 2>&1");
    lead_.emplace(Connect("lead"));
    coder_.emplace(Connect("coder"));
  }
  void TearDown() override {
    Bulkhead("shutdown 2>&1");
    fs::remove_all(folder_);
  }

  static std::string Bulkhead(std::string_view arguments) {
    // NOLINTNEXTLINE(bugprone-command-processor): the arguments are the test's own.
    FILE* const pipe = popen(Format("'{}' {}", BULKHEAD_PROGRAM, arguments).c_str(), "r");
    std::string output = Must(ReadAll(fileno(pipe), kMiB));
    if (pclose(pipe) != 0) throw std::runtime_error(Format("{}: {}", arguments, output));
    return output;
  }

  // As the agent would, from its own environment.
  static Client Connect(std::string_view agent) {
    std::string endpoint = Bulkhead(Format("exec team {} -- printenv AGENTLINK_ENDPOINT", agent));
    endpoint.pop_back();
    setenv("AGENTLINK_ENDPOINT", endpoint.c_str(), 1);
    return Must(Client::Connect({.transport = GetParam()}));
  }

  static void KillBroker() {
    const std::string status = Bulkhead("status --json");
    const pid_t pid = std::stoi(status.substr(status.find(':', status.find("\"pid\"")) + 1));
    const Fd process = OpenProcess(IdentifyProcess(pid).value());
    kill(pid, SIGKILL);
    pollfd ended{process.get(), POLLIN, 0};
    poll(&ended, 1, -1);
  }

  fs::path folder_;
  std::optional<Client> lead_;
  std::optional<Client> coder_;
};

TEST_P(ClientTest, AsksAWorkerThatRepliesAndReceivesInOneWrite) {
  EXPECT_EQ(Must(lead_->Whoami()).name, "lead");
  std::jthread worker([&] {
    Message message = Must(coder_->Recv()).at(0);
    while (message.request) {
      message = Must(coder_->RespondAndRecv({message.id, message.body})).at(0);
    }
    EXPECT_TRUE(Must(coder_->AckAndRecv({message.id}, {.timeout_ms = Duration(0)})).empty());
  });
  for (const Body& body : {Body(), Body::Of("žluťoučký"), Body::Binary(std::string(kMiB, '\0'))}) {
    const Reply reply = Must(lead_->Ask({.to = "coder", .body = body}));
    EXPECT_TRUE(reply.body == body);
    EXPECT_EQ(reply.from, "coder");
  }
  const MessageId last = Must(lead_->Send({.to = "coder"}));
  worker.join();
  EXPECT_EQ(Must(lead_->Status(last)).state, wire::MessageState::kDone);
}

TEST_P(ClientTest, SaysWhyACallWasRefusedAndGoesOn) {
  const Result<MessageId> denied = coder_->Send({.to = "lead"});
  EXPECT_EQ(denied.error().code, Code::kDenied);
  for (const size_t size : {kMiB + 1, 8 * kMiB}) {
    const auto large = lead_->Send({.to = "coder", .body = Body::Of(std::string(size, 'x'))});
    EXPECT_THAT(large.error().message, HasSubstr("attach"));
  }
  const MessageId first = Must(lead_->Send({.to = "coder"}));
  Must(coder_->Recv());
  EXPECT_FALSE(coder_->RespondAndRecv({.message = first}));  // It is not a request.
  const MessageId second = Must(lead_->Send({.to = "coder"}));
  EXPECT_EQ(Must(coder_->AckAndRecv({first})).at(0).id, second);
}

TEST_P(ClientTest, PicksUpAnAskThatTimedOutAndWaitsForMoreThanFitsAnAnswer) {
  EXPECT_EQ(lead_->Ask({.to = "coder", .timeout_ms = Duration(1)}).error().code, Code::kTimeout);
  std::vector<MessageId> requests = {lead_->last_failure().request.value()};
  while (requests.size() < 12) requests.push_back(Must(lead_->AskDetached({.to = "coder"})));
  const std::vector<Message> messages = Must(coder_->Recv({.max = 12}));
  const Body large = Body::Of(std::string(kMiB, 'x'));

  Must(coder_->Respond({messages.back().id, large}));
  EXPECT_EQ(Must(lead_->WaitAny(requests)).replies.at(0).id, requests.back());
  EXPECT_FALSE(lead_->Wait(requests, Duration(0)));
  EXPECT_EQ(lead_->last_failure().pending.value().size(), 11);

  for (size_t i = 0; i < 11; ++i) Must(coder_->Respond({messages[i].id, large}));
  const std::vector<Reply> replies = Must(lead_->Wait(requests));
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(replies.at(i).id, requests[i]);
    EXPECT_TRUE(replies[i].body == large);
  }
}

TEST_P(ClientTest, StreamsRenewsAndHearsOfACancel) {
  std::jthread worker([&] {
    const MessageId request = Must(coder_->Recv({.from = "jobs"})).at(0).id;
    Must(coder_->Renew(request));
    Must(coder_->Stream(request, "half"));
    EXPECT_EQ(Must(coder_->WatchHold(request)), wire::Ended::kCancelled);
  });
  const MessageId request = Must(lead_->AskDetached({.to = "jobs", .key = "k"}));
  EXPECT_EQ(Must(lead_->Follow({request})).pieces.at(0).data, "half");
  Must(lead_->Cancel(request));
  const Reply reply = Must(lead_->Ask({.to = "jobs", .key = "k"}));
  EXPECT_FALSE(reply.ok);
  EXPECT_EQ(reply.ended, wire::Ended::kCancelled);
}

TEST_P(ClientTest, ReleasesWhatItHoldsWhenItEndsUnlessItPassedThatOn) {
  const MessageId kept = Must(lead_->Send({.to = "coder"}));
  const MessageId dropped = Must(lead_->Send({.to = "coder"}));
  Must(coder_->Recv({.max = 2}));
  Must(coder_->Hold(kept));
  Must(coder_->Lock("plan", "main"));
  EXPECT_EQ(lead_->Lock("plan", "main", Duration(0)).error().code, Code::kTimeout);

  coder_ = Connect("coder");
  Must(lead_->Lock("plan", "main"));
  Must(lead_->Unlock("plan", "main"));
  EXPECT_EQ(Must(coder_->Recv()).at(0).id, dropped);
  Must(coder_->Nack({.message = dropped}));
  EXPECT_EQ(Must(coder_->Recv()).at(0).attempt, 3);
  Must(coder_->Ack({kept, dropped}));
}

TEST_P(ClientTest, KeepsItsHoldsAndRepeatsNothingAcrossBrokerCrashes) {
  const MessageId held = Must(lead_->AskDetached({.to = "coder"}));
  Must(coder_->Recv());
  std::atomic<bool> crashing = true;
  std::jthread crasher([&] {
    for (int i = 0; i < 3; ++i) KillBroker();
    crashing = false;
  });
  uint64_t writes = 0;
  while (crashing) EXPECT_EQ(Must(lead_->BoardSet({.board = "plan", .key = "n"})), ++writes);
  Must(coder_->Respond({.message = held}));
  EXPECT_EQ(Must(lead_->Wait({held})).at(0).attempt, 1);
}

TEST_P(ClientTest, SharesABoardAndTakesAtomicSteps) {
  EXPECT_EQ(Must(lead_->BoardSet({"plan", "owner", Body::Of("lead")})), 1);
  const uint64_t revision = Must(coder_->BoardGet("plan", "owner")).revision;
  wire::Step step{.send = {{.to = "coder"}},
                  .board_set = {{.board = "plan", .key = "owner", .if_version = 0}}};
  EXPECT_EQ(lead_->Step(step).error().code, Code::kConflict);
  EXPECT_EQ(lead_->last_failure().current.value().value, Body::Of("lead"));
  EXPECT_TRUE(Must(coder_->Recv({.timeout_ms = Duration(0)})).empty());

  step.board_set[0].if_version = 1;
  const MessageId sent = Must(lead_->Step(step)).messages.at(0);
  EXPECT_EQ(Must(coder_->Recv()).at(0).id, sent);
  EXPECT_EQ(Must(coder_->BoardWatch({.board = "plan", .after = revision})).entries.at(0).version,
            2);
  EXPECT_EQ(Must(coder_->BoardList({.board = "plan"})).entries.size(), 1);
}

TEST_P(ClientTest, SendsAFolder) {
  fs::create_directory(folder_ / "src");
  Must(ReplaceFile(folder_ / "src/main.c", "int main;", false));
  Must(ReplaceFile(folder_ / "src/main.o", "", false));
  const Attachment source = Must(lead_->Put(folder_ / "src", {.exclude = {"*.o"}}));
  EXPECT_EQ(coder_->Get(source, folder_ / "copy").error().code, Code::kDenied);
  Must(lead_->Send({.to = "coder", .artifacts = {source}}));
  Must(coder_->Get(Must(coder_->Recv()).at(0).artifacts.at(0), folder_ / "copy"));
  EXPECT_EQ(Must(ReadFile(folder_ / "copy/main.c", kKiB)), "int main;");
  EXPECT_FALSE(fs::exists(folder_ / "copy/main.o"));
}

TEST_P(ClientTest, StopsAnInstanceThatItCreated) {
  const MessageId request = Must(lead_->AskDetached({.to = "pool.auth"}));
  EXPECT_EQ(coder_->Stop("pool.auth").error().code, Code::kDenied);
  Must(lead_->Stop("pool.auth"));
  EXPECT_FALSE(Must(lead_->Wait({request})).at(0).ok);
}

INSTANTIATE_TEST_SUITE_P(Both, ClientTest,
                         testing::Values(TransportKind::kDirect, TransportKind::kZmq),
                         [](const auto& test) { return test.index == 0 ? "direct" : "zmq"; });

TEST(Client, SaysAtOnceThatItIsNotInASandbox) {
  unsetenv("AGENTLINK_ENDPOINT");
  EXPECT_THAT(Client::Connect().error().message, HasSubstr("AGENTLINK_ENDPOINT is not set"));
}

}  // namespace
}  // namespace bulkhead::agentlink
