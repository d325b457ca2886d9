#include "tests/broker/sessions/shell.h"

namespace bulkhead::sessions {
namespace {

using testing::ElementsAre;

using Outage = Shell;

TEST_F(Outage, ClosesTheConnectionsOfAFailedWriteAndReloadsWhatWasAnswered) {
  Open();
  gate::TestPeer peer = Connect();
  gate::TestPeer bystander = Connect();
  peer.Write(Frame(Mail()));
  ASSERT_THAT(Answers(peer, 1), ElementsAre("ok"));

  disk_.CutPower();
  peer.Write(Frame(Mail()));
  ASSERT_TRUE(RunUntil([&] { return peer.IsClosed(); }));
  EXPECT_THAT(Answers(peer, 1), ElementsAre("ok"));
  EXPECT_FALSE(bystander.IsClosed());
  EXPECT_TRUE(session_->awaits_store());

  disk_.Reboot();
  ASSERT_TRUE(Finishes(Start(outage_.AwaitEnd())));
  EXPECT_EQ(session_->Describe().agents.at(0).mail, 1);
}

TEST_F(Outage, RefusesANewMessageAtOnceAndLetsOtherCallsWaitInOrder) {
  Open();
  BreakDisk();
  gate::TestPeer peer = Connect();
  peer.Write(Frame(Mail()));
  peer.Write(Frame(wire::Whoami{}));
  peer.Write(Frame(Mail()));
  EXPECT_THAT(Answers(peer, 1), ElementsAre("storage"));
  disk_.Reboot();
  EXPECT_THAT(Answers(peer, 3), ElementsAre("storage", "ok", "ok"));
}

TEST_F(Outage, RefusesACallThatHasWaitedForItsTimeout) {
  Open();
  BreakDisk();
  gate::TestPeer peer = Connect();
  peer.Write(Frame(wire::Recv{Duration(1)}));
  peer.Write(Frame(wire::Recv{Duration(1)}));
  EXPECT_THAT(Answers(peer, 2), ElementsAre("storage", "storage"));
}

TEST_F(Outage, LetsASessionStopAndStoresTheStopAfterwards) {
  Open();
  BreakDisk();
  session_->Stop("the test stopped it");
  EXPECT_TRUE(Finishes(Start(session_->AwaitRest())));
  disk_.Reboot();
  ASSERT_TRUE(Finishes(Start(outage_.AwaitEnd())));
  EXPECT_EQ(Stored().ended, "the test stopped it");
}

TEST_F(Outage, HasALastTryAtAShutdown) {
  Open();
  BreakDisk();
  disk_.Reboot();
  outage_.GiveUp(/*last_try=*/true);
  EXPECT_TRUE(session_->CheckLoaded());
}

TEST(FullDisk, PostponesWhatFinishesWorkAndRefusesWhatAddsSome) {
  const wire::MessageId id{1};
  EXPECT_TRUE(StoreOutage::Postpones(wire::Ack{{id}}));
  EXPECT_TRUE(StoreOutage::Postpones(wire::Respond{id}));
  EXPECT_TRUE(StoreOutage::Postpones(wire::Recv{}));
  EXPECT_FALSE(StoreOutage::Postpones(wire::Send{}));
  EXPECT_FALSE(StoreOutage::Postpones(wire::Ask{}));
  EXPECT_FALSE(StoreOutage::Postpones(wire::BoardSet{}));

  wire::Step step;
  step.send.emplace_back();
  EXPECT_FALSE(StoreOutage::Postpones(step));
  step.send[0].forwards = id;
  EXPECT_TRUE(StoreOutage::Postpones(step));
  step.send[0].forwards.reset();
  step.ack = {id};
  EXPECT_TRUE(StoreOutage::Postpones(step));
}

}  // namespace
}  // namespace bulkhead::sessions
