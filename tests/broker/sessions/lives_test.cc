// The shell of lives, between a real session and a scripted back end.
#include "broker/sessions/lives.h"

#include "tests/broker/sessions/shell.h"

namespace bulkhead::sessions {
namespace {

using sandbox::Cause;

class LivesShell : public Shell {
 protected:
  // Starts the session's one agent, and gives its box.
  BoxScript& StartAgent() {
    Open();
    EXPECT_TRUE(session_->Change(core::StartSession{}));
    backend_.boxes.at(0).events.started();
    return backend_.boxes.at(0);
  }
  void End(BoxScript& box, const sandbox::Ending& ending) {
    box.End(ending);
    EXPECT_TRUE(RunUntil([&] { return !exists(box.spec.folder); }));
  }
  core::AgentInfo Row() { return session_->Describe().agents.at(0); }
  Task<> EnterAndStay(std::optional<Result<Lives::EnteredBox>>& entered) {
    const core::InstanceRef place = *session_->view()->PlaceOfInstance("a");
    entered.emplace(co_await session_->lives().Enter(place));
  }
};

TEST_F(LivesShell, ListensBeforeItAsksForABoxAndClearsUpAfterTheEndingIsStored) {
  BoxScript& box = StartAgent();
  EXPECT_TRUE(box.had_socket);
  EXPECT_EQ(Row().state, core::AgentState::kRunning);
  EXPECT_EQ(Row().pid, 7);
  End(box, {Cause::kExited, 0});
  EXPECT_EQ(Stored().agents.at(0).ended, "exited with code 0");
  EXPECT_TRUE(Finishes(Start(session_->AwaitRest())));
}

TEST_F(LivesShell, ReportsABoxThatCannotBeAskedFor) {
  Open();
  backend_.next_creation = Error{Code::kFailed, "no such kind"};
  EXPECT_TRUE(session_->Change(core::StartSession{}));
  EXPECT_TRUE(Finishes(Start(session_->AwaitRest())));
  EXPECT_EQ(session_->lives().TakeSandboxFailure()->message,
            "a could not get a sandbox: no such kind");
}

TEST_F(LivesShell, ANewBrokerAdoptsTheBoxAndStartsItAgainIfItNeverRan) {
  StartAgent();
  const SessionRecord record = session_->record();
  session_->Retire({Code::kUnavailable, "the broker has ended"});
  session_ = directory_->Add(record);
  ASSERT_EQ(backend_.boxes.size(), 2);
  EXPECT_TRUE(backend_.boxes[1].is_adopted);
  backend_.boxes[1].End({Cause::kNeverRan});
  ASSERT_TRUE(RunUntil([&] { return backend_.boxes.size() == 3; }));
  EXPECT_FALSE(backend_.boxes[2].is_adopted);
  EXPECT_TRUE(backend_.boxes[2].had_socket);
  EXPECT_EQ(Row().lives, 1);
}

TEST_F(LivesShell, StopsItsBoxesWithoutAStore) {
  BoxScript& box = StartAgent();
  BreakDisk();
  session_->Stop("down");
  EXPECT_TRUE(box.is_killed);
  End(box, {Cause::kKilled});
  EXPECT_TRUE(Finishes(Start(session_->AwaitRest())));
}

TEST_F(LivesShell, KillsAVisitWhenItsReservationIsDropped) {
  End(StartAgent(), {Cause::kExited, 0});
  std::optional<Result<Lives::EnteredBox>> entered;
  ASSERT_TRUE(Finishes(Start(EnterAndStay(entered))));
  BoxScript& visit = backend_.boxes.at(1);
  EXPECT_EQ(visit.spec.volume, backend_.boxes[0].spec.volume);
  EXPECT_FALSE(visit.is_killed);
  entered.reset();
  EXPECT_TRUE(visit.is_killed);
}

TEST_F(LivesShell, OpensNoCommandInABoxThatIsEnding) {
  BoxScript& box = StartAgent();
  box.is_ending = true;
  std::optional<Result<Lives::EnteredBox>> entered;
  const Promise<> done = Start(EnterAndStay(entered));
  EXPECT_FALSE(done.is_set());
  End(box, {Cause::kExited, 0});
  ASSERT_TRUE(Finishes(done));
  EXPECT_TRUE((*entered)->visit.has_value());
}

TEST_F(LivesShell, FreezesForASnapshotUntilItsReservationIsDropped) {
  BoxScript& box = StartAgent();
  std::optional<Reservation> freeze = session_->lives().BeginSnapshotFreeze(true);
  EXPECT_TRUE(box.is_paused);
  EXPECT_FALSE(session_->lives().table().SnapshotFreezeResult());
  box.Settle();
  EXPECT_TRUE(session_->lives().table().SnapshotFreezeResult()->ok());
  freeze.reset();
  EXPECT_FALSE(box.is_paused);
}

TEST_F(LivesShell, AFailedFreezeFailsTheSnapshotAndNamesTheInstance) {
  BoxScript& box = StartAgent();
  const Reservation freeze = session_->lives().BeginSnapshotFreeze(true);
  box.Settle(Error{Code::kFailed, "no freezer"});
  EXPECT_EQ(session_->lives().table().SnapshotFreezeResult()->error().message, "a: no freezer");
}

TEST_F(LivesShell, MeasuresABoxThatRuns) {
  StartAgent();
  core::SessionInfo info = session_->Describe();
  ASSERT_TRUE(Finishes(Start(session_->lives().AddUsage(info))));
  EXPECT_EQ(info.agents.at(0).memory, 42);
}

}  // namespace
}  // namespace bulkhead::sessions
