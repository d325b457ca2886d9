// Real sandboxes, with this machine's own freezers. Each test runs with all that the machine has,
// then as if it had cgroups v1 alone, then as if it had none. Where it lacks a kind, or the user
// may not use it, the next one down is what runs.

#include <gmock/gmock.h>
#include <unistd.h>

#include <sstream>

#include "broker/loop/asio.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/cgroups/life_limits.h"
#include "broker/sandboxes/cgroups/process_tree.h"
#include "broker/sandboxes/sandboxes.h"
#include "tests/broker/sandboxes/cgroups/scratch.h"

namespace bulkhead::cgroups {
namespace {

namespace fs = std::filesystem;
using sandbox::Cause;
using sandbox::Ending;

constexpr const char* kCounting = "while :; do echo >> count; sleep 0.01; done";

class LocalLimits : public testing::TestWithParam<std::string> {
 protected:
  LocalLimits() {
    spec_.agent.name = "coder";
    std::istringstream mounts(*ReadFile("/proc/self/mountinfo", 16 * kMiB));
    std::string shown;
    for (std::string line; std::getline(mounts, line);) {
      if (line.find(GetParam()) != std::string::npos) shown += line + '\n';
    }
    top_.Write("proc/self/mountinfo", shown);
    fs::create_symlink("/proc/self/cgroup", top_ / "proc/self/cgroup");
    sandboxes_.emplace(
        loop_,
        sandbox::SandboxesOptions{.home = top_ / "home",
                                  .agentlink = AGENTLINK_PROGRAM,
                                  .machine = {.proc = top_ / "proc", .busctl = top_ / "none"}},
        [](const std::string& failure) { ADD_FAILURE() << failure; });
  }

  void TearDown() override {
    if (life_ && !ending_) life_->Kill();
    if (life_) Until([&] { return ending_.has_value(); });
    const LimitRecord record = LimitRecord::Of({spec_.folder});
    for (const auto& cgroup : {record.cgroups.meter, record.cgroups.memory, record.cgroups.cpu,
                               record.cgroups.pids, record.freezer.value_or(Freezer{}).cgroup}) {
      EXPECT_FALSE(cgroup && fs::exists(cgroup->path));
    }
  }

  void Until(const std::function<bool()>& done) {
    Timer busy(loop_);  // The loop would stop when it has nothing to wait for.
    busy.Set(std::chrono::hours(1), [] {});
    const Instant deadline = Now() + std::chrono::minutes(1);
    for (loop_.context().restart(); !done();) {
      if (Now() > deadline) throw std::runtime_error("waited for a minute");
      loop_.context().run_one_for(Duration(5));
    }
  }

  // For showing that something does not happen.
  void Pass(Duration time) {
    Until([end = Now() + time] { return Now() > end; });
  }

  void Start(const std::string& script) {
    if (!script.empty()) spec_.agent.run = {"sh", "-c", script};
    life_ = *sandboxes_->Create(spec_, Events());
    Until([&] { return started_ || ending_; });
  }

  void Crash() { life_.reset(); }

  void Adopt() {
    life_ = sandboxes_->Adopt(spec_, Events());
    Until([&] { return started_ || ending_; });
  }

  void SetPaused(bool paused) {
    life_->SetPaused(paused);
    Until([&] { return !life_->is_settling(); });
    ASSERT_EQ(life_->is_paused(), paused);
  }

  template <class T>
  T Await(const Promise<T>& promise) {
    Until([&] { return promise.is_set(); });
    return promise.Take();
  }

  void Reap() { EXPECT_TRUE(Await(tasks_.Start(sandboxes_->Reap(spec_.folder))).ok()); }

  Ending End() {
    Until([&] { return ending_.has_value(); });
    return *ending_;
  }

  size_t Count() const { return top_.Read("volume/workspace/count").size(); }
  void ExpectCounting() {
    Until([&, before = Count()] { return Count() > before; });
  }
  void ExpectStill() {
    const size_t before = Count();
    Pass(Duration(100));
    EXPECT_EQ(Count(), before);
  }

  Scratch top_;
  Loop loop_;
  std::optional<sandbox::Sandboxes> sandboxes_;
  sandbox::LifeSpec spec_{
      .session = "team", .instance = "coder", .folder = top_ / "life", .volume = top_ / "volume"};
  std::unique_ptr<sandbox::Box> life_;
  bool started_ = false;
  bool busy_ = false;
  int idled_ = 0;
  std::optional<Ending> ending_;
  TaskGroup tasks_;

 private:
  void Expose(pid_t pid) const {
    std::error_code exists;
    const std::string name = std::to_string(pid);
    fs::create_directory_symlink("/proc/" + name, top_ / "proc" / name, exists);
  }

  sandbox::BoxEvents Events() {
    started_ = false;
    ending_.reset();
    return {
        .started =
            [this] {
              started_ = true;
              if (const auto pid = life_->status().pid) Expose(*pid);
            },
        .ended = [this](const Ending& ending) { ending_ = ending; },
        .pause_settled =
            [](const Result<void>& result) { EXPECT_TRUE(result.ok()) << result.error().message; },
        .is_busy = [this] { return busy_; },
        .idle = [this] { ++idled_; }};
  }
};

INSTANTIATE_TEST_SUITE_P(Cgroups, LocalLimits,
                         testing::Values(" - cgroup", " - cgroup ", "no mount"),
                         [](const auto& kind) {
                           const std::vector<std::string> names({"All", "V1", "None"});
                           return names[kind.index];
                         });

TEST_P(LocalLimits, ALifeWithoutLimitsIsKilledBeforeTheBrokerIs) {
  Start("cat /proc/self/oom_score_adj > new; mv new count; exec sleep 600");
  Until([&] { return Count() > 0; });
  EXPECT_GT(std::stoi(top_.Read("volume/workspace/count")),
            std::stoi(*ReadFile("/proc/self/oom_score_adj", kKiB)));
}

TEST_P(LocalLimits, EmptyFilesInTmpCountAsItsMemory) {
  Start("seq -f /tmp/%g 20000 | xargs touch; echo >> count; exec sleep 600");
  Until([&] { return Count() > 0; });
  EXPECT_GT(MemoryHeldBy(
                Descendants(*sandbox::ReadProcessId(sandbox::LifeFolder{spec_.folder}.warden()))),
            20'000 * kKiB);
}

TEST_P(LocalLimits, StaysFrozenAcrossABrokerRestart) {
  Start(std::string("(setsid sh -c '") + kCounting + "' &); " + kCounting);
  for (int round = 0; round < 3; ++round) {
    ExpectCounting();
    SetPaused(true);
    Crash();
    Adopt();
    EXPECT_TRUE(life_->is_paused());
    ExpectStill();
    SetPaused(false);
    EXPECT_FALSE(life_->is_paused());
  }
  ExpectCounting();
}

TEST_P(LocalLimits, TheLastOfManyCallsHolds) {
  Start(kCounting);
  life_->SetPaused(true);
  life_->SetPaused(false);
  SetPaused(true);
  ExpectStill();
  life_->SetPaused(true);
  life_->SetPaused(false);
  ExpectCounting();
}

TEST_P(LocalLimits, WhatTheAgentStoppedStaysStopped) {
  Start("sh -c 'kill -STOP $$; echo >> count' & exec sleep 600");
  Until([&] {
    return std::ranges::any_of(Descendants(*IdentifyProcess(*life_->status().pid)), [](pid_t pid) {
      return StatusOf(pid).value_or(ProcessStatus{}).state == 'T';
    });
  });
  SetPaused(true);
  SetPaused(false);
  Pass(Duration(100));
  EXPECT_EQ(Count(), 0);
}

TEST_P(LocalLimits, AFrozenLifeCanBeKilled) {
  Start(kCounting);
  SetPaused(true);
  const std::vector<pid_t> processes = Descendants(*IdentifyProcess(*life_->status().pid));
  life_->Kill();
  EXPECT_EQ(End().cause, Cause::kKilled);
  for (const pid_t pid : processes) EXPECT_FALSE(StatusOf(pid));
}

TEST_P(LocalLimits, AFrozenLifeThatNobodyAdoptsIsReleased) {
  spec_.agent.idle = std::chrono::hours(1);
  Start(kCounting);
  SetPaused(true);
  const LimitRecord record = LimitRecord::Of({spec_.folder});
  const pid_t supervisor = *life_->status().pid;
  Crash();
  Reap();
  for (const auto& cgroup : {record.cgroups.meter, record.freezer->cgroup}) {
    EXPECT_FALSE(cgroup && fs::exists(cgroup->path));
  }
  Until([&] { return StatusOf(supervisor).value_or(ProcessStatus{'Z'}).state == 'Z'; });
}

TEST_P(LocalLimits, IsIdleOnlyWhenItNeitherComputesNorIsBusy) {
  spec_.agent.idle = Duration(100);
  Start("until [ -e stop ]; do :; done; exec sleep 600");
  Pass(Duration(400));
  busy_ = true;
  top_.Write("volume/workspace/stop", "");
  Pass(Duration(400));
  EXPECT_EQ(idled_, 0);
  busy_ = false;
  Until([&] { return idled_ > 0; });
}

TEST_P(LocalLimits, MeasuresCpuMemoryAndDisk) {
  spec_.agent.idle = std::chrono::hours(1);
  Start("head -c 3000000 /dev/zero > file; echo >> count; while :; do :; done");
  Until([&] { return Count() > 0; });
  for (sandbox::BoxUsage usage; usage.cpu_seconds < 0.05;) {
    usage = Await(life_->Measure());
    ASSERT_TRUE(usage.cpu_seconds);
    EXPECT_GT(usage.memory, 100 * kKiB);
    EXPECT_EQ(*usage.disk / 1'000'000, 3);
  }
}

TEST_P(LocalLimits, OnlyASandboxWithoutAnAgentStartsOverItsDiskLimit) {
  spec_.agent.limits.disk = 2 * kMiB;
  Start("for name in a b c; do head -c 1000000 /dev/zero > $name; done");
  EXPECT_EQ(End().Describe(), "ran out of disk (limits.disk: 2 MiB)");
  Reap();
  Start("echo >> count");
  EXPECT_THAT(End().Describe(), testing::HasSubstr("delete files with `bulkhead exec`"));
  EXPECT_EQ(Count(), 0);
  Reap();

  spec_.agent.run.clear();
  Start("");
  Pass(Duration(250));
  EXPECT_FALSE(ending_);
  top_.Write("volume/workspace/more", std::string(2 * kMiB, 'x'));
  EXPECT_EQ(End().cause, Cause::kDisk);
}

}  // namespace
}  // namespace bulkhead::cgroups
