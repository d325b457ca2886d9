#include "tests/broker/sessions/shell.h"

namespace bulkhead::sessions {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Commit = Shell;

TEST_F(Commit, StoresAChangeBeforeItReturns) {
  Open();
  ASSERT_TRUE(session_->Change(control::SetBudget{{.messages = 7}}));
  EXPECT_EQ(Stored().budgets.at(0).limits.messages, 7);
}

TEST_F(Commit, StoresAChangeThatIsPutOffWithoutBeingAsked) {
  Open();
  ASSERT_TRUE(session_->ChangeSoon(control::SetBudget{{.messages = 7}}));
  EXPECT_THAT(Stored().budgets, IsEmpty());
  gate::RunReady(loop_);
  EXPECT_EQ(Stored().budgets.at(0).limits.messages, 7);
}

TEST_F(Commit, StoresTheCallsOfATurnTogetherWhenItEnds) {
  Open();
  {
    const HostedSession::Turn turn(session_);
    for (uint64_t id = 1; id <= 3; ++id) turn.Apply({.id = id, .command = Mail()});
    EXPECT_EQ(Stored().agents.at(0).mail, 0);
  }
  EXPECT_EQ(Stored().agents.at(0).mail, 3);
}

TEST_F(Commit, CarriesOutNoOrderWhoseWriteFailed) {
  Open();
  disk_.CutPower();
  const Result<void> started = session_->Change(core::StartSession{});
  ASSERT_FALSE(started);
  EXPECT_EQ(started.error().code, Code::kStorage);
  EXPECT_EQ(session_->view(), nullptr);
  EXPECT_TRUE(session_->lives().IsAtRest());
  EXPECT_FALSE(std::filesystem::exists(session_->folder().lives()));
}

TEST_F(Commit, AnswersADurableSendOnlyAfterItsSync) {
  Open();
  gate::TestPeer peer = Connect();
  disk_.HoldSyncs(true);
  peer.Write(Frame(Mail()));
  ASSERT_TRUE(RunUntil([&] { return Stored().agents.at(0).mail == 1; }));
  EXPECT_THAT(Answers(peer, 0), IsEmpty());
  disk_.HoldSyncs(false);
  EXPECT_THAT(Answers(peer, 1), ElementsAre("ok"));
}

TEST_F(Commit, AnswersASendThatIsNotDurableOnceItIsWritten) {
  Open("process");
  gate::TestPeer peer = Connect();
  disk_.HoldSyncs(true);
  peer.Write(Frame(Mail()));
  EXPECT_THAT(Answers(peer, 1), ElementsAre("ok"));
  EXPECT_EQ(Stored().agents.at(0).mail, 1);
}

TEST_F(Commit, LetsNoRefusalOvertakeAnAnswerThatWaitsForTheDisk) {
  Open();
  gate::TestPeer peer = Connect();
  disk_.HoldSyncs(true);
  peer.Write(Frame(Mail()) + gate::TestPeer::Framed("not a call"));
  ASSERT_TRUE(RunUntil([&] { return Stored().agents.at(0).mail == 1; }));
  EXPECT_THAT(Answers(peer, 0), IsEmpty());
  disk_.HoldSyncs(false);
  EXPECT_THAT(Answers(peer, 2), ElementsAre("ok", "invalid"));
}

TEST_F(Commit, ClosesTheConnectionOfAnAnswerWhoseSyncFailed) {
  Open();
  gate::TestPeer peer = Connect();
  disk_.FailSyncs(true);
  peer.Write(Frame(Mail()));
  ASSERT_TRUE(RunUntil([&] { return peer.IsClosed(); }));
  EXPECT_THAT(peer.Frames(), IsEmpty());
}

TEST_F(Commit, WakesThoseWhoFollowTheJournalButNotInsideTheChange) {
  Open();
  const Promise<> events = Start(session_->AwaitEvents());
  const Promise<> output = Start(session_->AwaitOutput());
  ASSERT_TRUE(session_->Change(control::SetBudget{{.messages = 7}}));
  EXPECT_FALSE(events.is_set());
  EXPECT_TRUE(Finishes(events));
  EXPECT_FALSE(output.is_set());
}

}  // namespace
}  // namespace bulkhead::sessions
