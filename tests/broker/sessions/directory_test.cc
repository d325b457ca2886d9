#include "tests/broker/sessions/shell.h"

namespace bulkhead::sessions {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

using Sessions = Shell;

Task<> HoldName(Directory& directory, AsyncEvent& done, std::vector<int>& holders, int holder) {
  const Directory::Claim claim = co_await directory.ClaimName("new");
  holders.push_back(holder);
  co_await done.Wait();
}

TEST_F(Sessions, GiveANameToOneTaskAtATimeAndPassOverACancelledOne) {
  Open();
  AsyncEvent done;
  std::vector<int> holders;
  TaskGroup cancelled;
  tasks_.Spawn(HoldName(*directory_, done, holders, 1));
  cancelled.Spawn(HoldName(*directory_, done, holders, 2));
  tasks_.Spawn(HoldName(*directory_, done, holders, 3));
  EXPECT_THAT(holders, ElementsAre(1));
  EXPECT_EQ(directory_->UnusedName("new"), "new-2");

  cancelled.Cancel();
  done.Set();
  EXPECT_THAT(holders, ElementsAre(1, 3));
  EXPECT_EQ(directory_->UnusedName("new"), "new");
}

TEST_F(Sessions, AreRemovedWholeEvenIfNobodyWaitsForThat) {
  Open();
  std::filesystem::create_directories(session_->folder().volumes());
  gate::TestPeer peer = Connect();
  peer.Write(Frame(wire::Recv{std::chrono::hours(1)}));
  ASSERT_THAT(Answers(peer, 0), IsEmpty());

  Start(directory_->Remove(session_));
  tasks_.Cancel();
  ASSERT_TRUE(Finishes(Start(session_->AwaitRemoval())));
  EXPECT_THAT(Answers(peer, 1), ElementsAre("not_found"));
  EXPECT_FALSE(directory_->Find("team"));
  EXPECT_THAT(*LoadRecords(store_.view()), IsEmpty());
  EXPECT_FALSE(std::filesystem::exists(session_->folder().root));
}

TEST_F(Sessions, AreRemovedDuringAnOutageOnceTheStoreOpens) {
  Open();
  BreakDisk();
  const Promise<Result<void>> removed = Start(directory_->Remove(session_));
  disk_.Reboot();
  ASSERT_TRUE(Finishes(removed));
  EXPECT_THAT(*LoadRecords(store_.view()), IsEmpty());
}

}  // namespace
}  // namespace bulkhead::sessions
