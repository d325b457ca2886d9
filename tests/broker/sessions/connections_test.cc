#include "tests/broker/sessions/shell.h"

namespace bulkhead::sessions {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Connections = Shell;

Task<> WaitFor(AsyncEvent& event) { co_await event.Wait(); }

TEST_F(Connections, PassALockOnWhenItsHolderCloses) {
  Open();
  gate::TestPeer holder = Connect();
  gate::TestPeer waiter = Connect();
  holder.Write(Frame(wire::Lock{"notes", "key"}));
  ASSERT_THAT(Answers(holder, 1), ElementsAre("ok"));
  waiter.Write(Frame(wire::Lock{"notes", "key"}));
  EXPECT_THAT(Answers(waiter, 0), IsEmpty());
  holder.Close();
  EXPECT_THAT(Answers(waiter, 1), ElementsAre("ok"));
}

TEST_F(Connections, KeepWhatAClientHeldUntilACloseThatIsPutOffHappens) {
  Open("process");
  const core::ConnectionId holder{1000};
  session_->NoteCaller(holder);
  HostedSession::Turn(session_).Apply(
      {.connection = holder, .command = wire::Lock{"notes", "key"}});
  gate::TestPeer waiter = Connect();
  waiter.Write(Frame(wire::Lock{"notes", "key"}));

  AsyncEvent cause_is_known;
  session_->CloseConnectionAfter(holder, WaitFor(cause_is_known));
  EXPECT_THAT(Answers(waiter, 0), IsEmpty());
  cause_is_known.Set();
  EXPECT_THAT(Answers(waiter, 1), ElementsAre("ok"));
}

TEST_F(Connections, DoNotTakeAMessageBackWhenTheyCloseBeforeItsAnswer) {
  Open();
  gate::TestPeer peer = Connect();
  disk_.HoldSyncs(true);
  peer.Write(Frame(Mail()));
  peer.Close();
  ASSERT_TRUE(RunUntil([&] { return listener_->connections() == 0; }));
  disk_.HoldSyncs(false);
  Sync();
  EXPECT_EQ(Stored().agents.at(0).mail, 1);
}

TEST_F(Connections, HearOfADeadlineThatPasses) {
  Open();
  gate::TestPeer peer = Connect();
  peer.Write(Frame(wire::Recv{Duration(1)}));
  EXPECT_THAT(Answers(peer, 1), ElementsAre("ok"));
}

}  // namespace
}  // namespace bulkhead::sessions
