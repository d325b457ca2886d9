// Stories of lives, told to a real LifeTable beside a real Session. The test plays the boxes.
#include "broker/core/life_table.h"

#include <gmock/gmock.h>

#include <array>
#include <deque>

#include "broker/core/session.h"
#include "tests/storage/memory_store.h"
#include "topologies/names.h"
#include "topologies/reader.h"

namespace bulkhead::core {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const LifeOutcome kWasStopped{.how = "was stopped"};
const LifeOutcome kExitedWell{.how = "exited with code 0", .exit_code = 0};
const LifeOutcome kGotNoSandbox{.how = "could not get a sandbox", .no_sandbox = true};

// A box is called by its instance's name, and a visit's has "visit to " before that. An agent whose
// name starts with "far" asks for a box of "cloud" before its own kind.
class Story {
 public:
  explicit Story(const std::string& text, bool has_local_kind = true) {
    topologies::Topology topology = *topologies::Read({text, "/team.yaml", "/"}, {});
    for (topologies::Agent& agent : topology.agents) {
      if (!agent.name.starts_with("far")) continue;
      agent.providers.push_back({.kind = "cloud"});
      if (!has_local_kind) agent.sandbox = topologies::SandboxKind::kProvider;
    }
    options_.topology = std::make_shared<const topologies::Topology>(std::move(topology));
    Load();
    Change(OpenSession{});
    Change(StartSession{});
  }

  // The orders since the last call, as "create a".
  std::vector<std::string> Orders() { return std::exchange(orders_, {}); }

  void Apply(LifeTableCommand command) {
    commands_.push_back(std::move(command));
    if (commands_.size() > 1) return;
    for (; !commands_.empty(); commands_.pop_front()) {
      const LifeEffects effects = table.Apply(commands_.front(), view());
      for (const SandboxOrder& order : effects.orders) Note(order);
      if (!session_) continue;
      for (const auto& told : effects.for_session) {
        std::visit([&](const auto& fields) { session_->Execute(fields, now_); }, told);
      }
      Commit();
    }
  }

  template <class Command>
  void Change(const Command& command) {
    (void)session_->Execute(command, now_);
    Commit();
  }

  // Every box that was ordered starts, and the orders so far are passed over.
  void StartAll() {
    for (const auto& [name, life] : lives_) {
      if (table.IsStarting(life)) Apply(BoxStarted{life});
    }
    Orders();
  }
  void End(const std::string& box, const LifeOutcome& outcome) {
    Apply(BoxEnded{LifeOf(box), outcome});
  }
  void Refuse(const std::string& box) {
    Apply(BoxEnded{.life = LifeOf(box), .outcome = kGotNoSandbox, .refusal = "no route"});
  }
  void Settle(const std::string& box, bool frozen) { Apply(BoxSettled{LifeOf(box), {}, frozen}); }
  VisitorId Visit(const std::string& instance) {
    const VisitorId visitor{++visitors_};
    Apply(VisitorArrived{visitor, *view()->PlaceOfInstance(instance)});
    return visitor;
  }
  // The box that the visitor may enter, "waiting", or the error.
  std::string Admission(VisitorId visitor) const {
    const std::optional<Result<LifeId>> life = table.AdmissionOf(visitor);
    if (!life) return "waiting";
    return *life ? names_.at(**life) : life->error().message;
  }

  void CloseStore() { session_.reset(); }
  // Each life is found as `found` says of its instance, or else undisturbed.
  void Load(const std::map<std::string, FoundLife>& found = {}) {
    ++options_.epoch;
    session_ = *Session::Load(store, options_, now_);
    SessionLoaded loaded{.epoch = options_.epoch, .folders = folders_};
    for (const InstanceRef& place : view()->Lives()) {
      const FoundLife undisturbed{.is_undisturbed = true, .has_run = true};
      loaded.lives.push_back(found.contains(place.instance) ? found.at(place.instance)
                                                            : undisturbed);
      loaded.lives.back().place = place;
    }
    Apply(std::move(loaded));
  }
  void RestartBroker(const std::map<std::string, FoundLife>& found = {}) {
    table = {};
    Load(found);
  }

  LifeId LifeOf(const std::string& box) const { return lives_.at(box); }
  const SessionView* view() const { return session_ ? &session_->view() : nullptr; }
  AgentInfo Row(size_t index) const {
    AgentInfo row = view()->Describe().agents.at(index);
    table.Describe(LifeOf(row.name), row);
    return row;
  }

  LifeTable table;
  storage::MemoryStore store;

 private:
  void Commit() {
    Effects effects = *session_->TakeEffects();
    store.Write(effects.batch);
    if (!effects.orders.empty()) Apply(OrdersStored{std::move(effects.orders)});
  }

  void Note(const SandboxOrder& order) {
    using Kind = SandboxOrder::Kind;
    constexpr std::array kVerbs = {"create", "adopt", "kill",  "freeze", "thaw",
                                   "watch",  "clear", "empty", "remove", "check"};
    const LifeId life = order.place.life;
    if (order.kind == Kind::kCreate || order.kind == Kind::kAdopt) {
      names_[life] = (IsVisit(life) ? "visit to " : "") + order.place.instance;
      lives_[names_[life]] = life;
      folders_.insert(life);
      const bool is_far = order.place.instance.starts_with("far") && order.fallback.empty();
      Apply(BoxOpened{life, is_far ? "cloud" : "bubblewrap", !is_far, !is_far});
    }
    if (order.kind == Kind::kClear) folders_.erase(life);
    orders_.push_back(std::string(kVerbs.at(static_cast<size_t>(order.kind))) + " " +
                      (order.kind > Kind::kClear ? order.place.volume : names_[life]));
  }

  Session::Options options_{.number = 1, .name = "team"};
  std::unique_ptr<Session> session_;
  Instant now_{std::chrono::hours(1)};
  std::deque<LifeTableCommand> commands_;
  std::vector<std::string> orders_;
  std::map<std::string, LifeId> lives_;
  std::map<LifeId, std::string> names_;
  std::set<LifeId> folders_;
  uint64_t visitors_ = 0;
};

// `done` has exited and `a` runs, so that the session does.
void LetOneExit(Story& story) {
  story.StartAll();
  story.End("done", kExitedWell);
  story.Apply(FolderCleared{story.LifeOf("done")});
  story.Orders();
}

TEST(LifeStates, EveryLifeCanBeEndedByAKillAndItsBoxesAnswer) {
  for (int number = 0; number < static_cast<int>(LifeState::kGone); ++number) {
    auto state = static_cast<LifeState>(number);
    for (const LifeEvent event : {LifeEvent::kKilled, LifeEvent::kEnded, LifeEvent::kForgotten}) {
      state = NextState(state, event).value_or(state);
    }
    EXPECT_EQ(state, LifeState::kGone) << number;
  }
}

TEST(LifeStory, ALifeStartsEndsAndIsClearedAway) {
  Story story("agents: [a]");
  EXPECT_THAT(story.Orders(), ElementsAre("create a"));
  EXPECT_EQ(story.Row(0).state, AgentState::kStarting);
  story.StartAll();
  EXPECT_EQ(story.Row(0).state, AgentState::kRunning);
  story.End("a", kExitedWell);
  EXPECT_THAT(story.Orders(), ElementsAre("clear a"));
  EXPECT_FALSE(story.table.IsAtRest());
  story.Apply(FolderCleared{story.LifeOf("a")});
  EXPECT_TRUE(story.table.IsAtRest());
}

TEST(LifeStory, AnEndingIsKeptUntilTheStoreHasIt) {
  Story story("agents: [a]");
  story.StartAll();
  story.CloseStore();
  story.End("a", kExitedWell);
  EXPECT_THAT(story.Orders(), IsEmpty());
  story.Load();
  EXPECT_THAT(story.Orders(), ElementsAre("clear a"));
  EXPECT_EQ(story.Row(0).ended, "exited with code 0");
}

TEST(LifeStory, AStopNeedsNoStore) {
  Story story("agents: [a, b]");
  story.StartAll();
  story.CloseStore();
  story.End("a", kExitedWell);
  story.Apply(KillAllLives{});
  story.End("b", kWasStopped);
  EXPECT_THAT(story.Orders(), ElementsAre("clear a", "kill b", "clear b"));
}

TEST(LifeStory, AnIdleBoxIsFrozenUntilItIsEntered) {
  Story story("agents: {a: {idle: 1m}}");
  story.StartAll();
  story.Apply(BoxIdled{story.LifeOf("a")});
  EXPECT_EQ(story.Row(0).state, AgentState::kFrozen);
  story.Apply(LifeEntered{story.LifeOf("a")});
  EXPECT_EQ(story.Row(0).state, AgentState::kRunning);
  EXPECT_THAT(story.Orders(), ElementsAre("freeze a", "thaw a"));
}

TEST(LifeStory, AFailedFreezeFailsOnlyThePauseThatAskedForIt) {
  Story story("agents: [a, b]");
  story.StartAll();
  story.Change(control::Pause{"a"});
  EXPECT_FALSE(story.table.PauseResult("a"));
  story.Apply(BoxSettled{story.LifeOf("a"), Error{Code::kFailed, "no freezer"}, false});
  EXPECT_EQ(story.table.PauseResult("a")->error().message, "no freezer");
  story.Change(control::Pause{"b"});
  story.Settle("b", true);
  EXPECT_TRUE(story.table.PauseResult("b")->ok());
}

TEST(FallBack, KeepsTheLifeAndSaysWhy) {
  Story story("agents: [far]");
  const LifeId life = story.LifeOf("far");
  const VisitorId visitor = story.Visit("far");
  EXPECT_EQ(story.Admission(visitor), "waiting");
  story.Refuse("far");
  EXPECT_THAT(story.Orders(), ElementsAre("create far", "create far"));
  EXPECT_EQ(story.LifeOf("far"), life);
  EXPECT_EQ(story.Row(0).fallback, "cloud is down: no route");
  EXPECT_EQ(story.Admission(visitor), "far");
  EXPECT_FALSE(story.table.TakeSandboxFailure());
}

TEST(FallBack, IsNotForALifeThatIsBeingKilled) {
  Story story("agents: [far]");
  story.Change(StopSession{"down"});
  story.Refuse("far");
  EXPECT_THAT(story.Orders(), ElementsAre("create far", "kill far", "clear far"));
}

TEST(FallBack, WithNoKindLeftOnlyABackEndThatHasWorkedIsWaitedFor) {
  Story story("agents: [far1, far2, far3]", /*has_local_kind=*/false);
  story.Refuse("far1");
  EXPECT_EQ(story.Row(0).state, AgentState::kExited);
  EXPECT_EQ(story.table.TakeSandboxFailure()->message, "far1 could not get a sandbox");
  story.Apply(BoxStarted{story.LifeOf("far2")});
  story.Refuse("far3");
  EXPECT_EQ(story.Row(2).waits_for, "a box of cloud");
  EXPECT_FALSE(story.table.TakeSandboxFailure());
}

TEST(Adoption, StartsAgainABoxThatNeverRan) {
  Story story("agents: [a, b]");
  story.StartAll();
  story.RestartBroker();
  story.Apply(BoxEnded{.life = story.LifeOf("b"), .never_ran = true});
  EXPECT_THAT(story.Orders(), ElementsAre("adopt a", "adopt b", "create b"));
  EXPECT_EQ(story.Row(1).lives, 1);
}

TEST(Adoption, TakesBoxesThatAllVanishedForAReboot) {
  Story story("agents: [a]");
  story.StartAll();
  story.RestartBroker({{"a", {.has_vanished = true, .has_run = true}}});
  story.End("a", {.how = "was lost", .lost = true});
  EXPECT_THAT(*story.Row(0).ended, HasSubstr("reboot"));
}

TEST(Adoption, TakesABoxThatVanishedBesideASurvivorForACrash) {
  Story story("agents: [a, b]");
  story.StartAll();
  story.RestartBroker({{"a", {.has_vanished = true, .has_run = true}}});
  story.End("a", {.how = "was lost", .lost = true});
  EXPECT_EQ(story.Row(0).ended, "was lost");
}

TEST(Adoption, ALifeWhoseStartTheStoreLostGoesFirstAndNobodyIsBlamed) {
  Story story("agents: [done, a]");
  LetOneExit(story);
  const auto rows = story.store.rows;
  story.Change(control::RestartAgent{"done"});
  story.StartAll();
  const LifeId lost = story.LifeOf("done");
  story.store.rows = rows;
  story.Load();
  story.Change(control::RestartAgent{"done"});
  story.End("done", kWasStopped);
  EXPECT_THAT(story.Orders(), ElementsAre("kill done", "clear done"));
  story.Apply(FolderCleared{lost});
  EXPECT_THAT(story.Orders(), ElementsAre("create done"));
  EXPECT_NE(story.LifeOf("done"), lost);
}

TEST(Adoption, AKillWhoseReasonTheStoreLostCostsNoLife) {
  Story story("agents: [a]");
  story.StartAll();
  const auto rows = story.store.rows;
  story.Change(control::RestartAgent{"a"});
  story.store.rows = rows;
  story.Load();
  story.End("a", kWasStopped);
  EXPECT_EQ(story.Row(0).state, AgentState::kRestarting);
}

TEST(Visits, ShareOneBoxUntilTheLastVisitorLeaves) {
  Story story("agents: [done, a]");
  LetOneExit(story);
  const VisitorId first = story.Visit("done");
  const VisitorId second = story.Visit("done");
  EXPECT_EQ(story.Admission(second), "visit to done");
  story.Apply(VisitorLeft{first});
  EXPECT_THAT(story.Orders(), ElementsAre("create visit to done"));
  story.Apply(VisitorLeft{second});
  EXPECT_THAT(story.Orders(), ElementsAre("kill visit to done"));
}

TEST(Visits, GiveWayToTheAgentAndItsEmptiedVolume) {
  Story story("agents: [done, a]");
  LetOneExit(story);
  story.Visit("done");
  story.StartAll();
  story.Change(control::RestartAgent{"done", true});
  EXPECT_THAT(story.Orders(), ElementsAre("kill visit to done"));
  story.End("visit to done", kWasStopped);
  EXPECT_THAT(story.Orders(), ElementsAre("empty done", "clear visit to done", "create done"));
}

TEST(Visits, ToAVolumeThatIsGoneGetOneOfTheirOwn) {
  Story story("agents: {w: {fresh: true}}");
  story.Apply(VisitorLeft{story.Visit("w")});
  story.Orders();
  story.End("visit to w", kWasStopped);
  EXPECT_THAT(story.Orders(), ElementsAre(testing::StartsWith("remove w@"), "clear visit to w"));
}

TEST(SnapshotFreeze, WaitsForStartsAndPutsOffKillsAndCommands) {
  Story story("agents: [a, b]");
  story.Apply(BoxStarted{story.LifeOf("a")});
  story.Orders();
  story.Apply(BeginSnapshotFreeze{});
  EXPECT_THAT(story.Orders(), IsEmpty());
  story.Apply(BoxStarted{story.LifeOf("b")});
  EXPECT_THAT(story.Orders(), ElementsAre("freeze a", "freeze b"));
  story.Settle("a", true);
  EXPECT_FALSE(story.table.SnapshotFreezeResult());
  story.Settle("b", true);
  EXPECT_TRUE(story.table.SnapshotFreezeResult()->ok());
  story.Change(control::RestartAgent{"a"});
  const VisitorId visitor = story.Visit("b");
  EXPECT_EQ(story.Admission(visitor), "waiting");
  EXPECT_THAT(story.Orders(), IsEmpty());
  story.Apply(EndSnapshotFreeze{});
  EXPECT_THAT(story.Orders(), ElementsAre("kill a", "thaw b"));
  EXPECT_EQ(story.Admission(visitor), "b");
}

TEST(SnapshotFreeze, LeavesABoxFrozenThatWasPausedMeanwhile) {
  Story story("agents: [a]");
  story.StartAll();
  story.Apply(BeginSnapshotFreeze{});
  story.Change(control::Pause{"a"});
  story.Apply(EndSnapshotFreeze{});
  EXPECT_THAT(story.Orders(), ElementsAre("freeze a"));
}

TEST(SnapshotFreeze, RefusesFilesThatAreElsewhere) {
  Story story("agents: [far]");
  story.Apply(BeginSnapshotFreeze{.refuses_remote_files = true});
  EXPECT_THAT(story.table.SnapshotFreezeResult()->error().message, HasSubstr("a box of cloud"));
}

TEST(SnapshotFreeze, PutsOffAFallBackToThisHost) {
  Story story("agents: [far]");
  story.Orders();
  story.Apply(BeginSnapshotFreeze{.refuses_remote_files = false});
  EXPECT_TRUE(story.table.SnapshotFreezeResult()->ok());
  story.Refuse("far");
  EXPECT_THAT(story.Orders(), IsEmpty());
  story.Apply(EndSnapshotFreeze{});
  EXPECT_THAT(story.Orders(), ElementsAre("create far"));
}

}  // namespace
}  // namespace bulkhead::core
