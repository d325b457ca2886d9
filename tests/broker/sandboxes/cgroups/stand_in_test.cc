// What is written to the cgroups and asked of systemd, on machines that are made of plain folders
// and a shell script.

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/format.h"
#include "broker/sandboxes/cgroups/life_cgroups.h"
#include "tests/broker/sandboxes/cgroups/scratch.h"

namespace bulkhead::cgroups {
namespace {

namespace fs = std::filesystem;
using sandbox::Cause;
using testing::HasSubstr;
using testing::Not;

class StandIn : public testing::Test {
 protected:
  StandIn() {
    agent_.limits = {.memory = 64 * kMiB, .cpus = 1.5, .processes = 10};
    Mount("/ " + (top_ / "cg").native() + " rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
    top_.Write("cg/cgroup.controllers", "cpu io memory pids\n");
  }

  void Mount(const std::string& line) { top_.Write("proc/self/mountinfo", "30 23 0:26 " + line); }

  void StartIn(const std::string& cgroup, const std::string& controllers = "cpu memory pids") {
    top_.Write("proc/self/cgroup", "0::/" + cgroup + '\n');
    top_.Write("cg/" + cgroup + "/cgroup.type", "domain\n");
    top_.Write("cg/" + cgroup + "/cgroup.controllers", controllers);
    // Above every real pid, so that nothing can be signalled by mistake.
    top_.Write("cg/" + cgroup + "/cgroup.procs", "5000002\n");
  }

  void Give(const std::string& cgroup) {
    ASSERT_EQ(chown((top_ / "cg" / cgroup).c_str(), machine_.uid, -1), 0);
  }

  void BeAStranger() { ++machine_.uid; }

  std::string UserService() const {
    return Format("cg/user.slice/user-{0}.slice/user@{0}.service", machine_.uid);
  }

  // It notes each call, and moves the broker into a scope that it is asked for.
  void RunSystemd(const std::string& delegated = "cpu memory pids",
                  const std::optional<std::string>& passed = {}) {
    top_.Write(Format("run/user/{}/bus", machine_.uid), "");
    top_.Write(Format("run/user/{}/systemd/private", machine_.uid), "");
    top_.Write(UserService() + "/cgroup.controllers", delegated);
    Busctl(Format(R"(cd {0}; echo "$@" >> calls
                     [ "$3" != get-property ] || exec /bin/cat delegate
                     [ "$7" = StartTransientUnit ] || exit 0
                     /bin/mkdir -p {1}/$9; echo {3} > {1}/$9/cgroup.controllers
                     echo "0::/{2}/$9" > proc/self/cgroup)",
                  (top_ / "").native(), UserService(), UserService().substr(3),
                  passed.value_or(delegated)));
  }

  // In a unit of the user's systemd.
  std::string StartInUnit(const std::string& unit) {
    const std::string cgroup = UserService().substr(3) + "/work.slice/" + unit;
    StartIn(cgroup);
    Give(cgroup);
    RunSystemd();
    return "cg/" + cgroup;
  }

  std::string Gap() {
    Pool pool(machine_);
    pool.Prepare();
    return pool.protection()->gap.value_or("");
  }

  void Busctl(const std::string& script) {
    top_.Write("busctl", "#!/bin/sh\n" + script + '\n');
    chmod(machine_.busctl.c_str(), 0755);
  }

  std::string Refusal() {
    const Result<void> checked = Controllers(machine_).Check(agent_);
    return checked ? "" : checked.error().message;
  }

  static Result<LifeCgroups> Confine(Pool& pool, const topologies::Agent& agent) {
    BH_TRY(pool.controllers().Check(agent));
    BH_ASSIGN(LifeCgroups cgroups, LifeCgroups::Place(pool, agent, "life"));
    BH_TRY(cgroups.Make(pool, agent));
    return cgroups;
  }

  LifeCgroups Confined() {
    Pool pool(machine_);
    Result<LifeCgroups> cgroups = Confine(pool, agent_);
    if (!cgroups) throw std::runtime_error(cgroups.error().message);
    return *cgroups;
  }

  Scratch top_;
  sandbox::Machine machine_{top_ / "proc", top_ / "run", top_ / "busctl",
                            geteuid() == 0 ? 54321 : geteuid()};
  topologies::Agent agent_{.name = "coder"};
  const std::string pool_ = "/bulkhead-sandboxes-" + ShortDigest("");
};

TEST_F(StandIn, ADelegatedCgroupIsEmptiedIntoALeafAndPassesItsControllersDown) {
  StartIn("mine");
  Give("mine");
  Confined();
  EXPECT_EQ(top_.Read("cg/mine/bulkhead-broker/cgroup.procs"), "5000002");
  EXPECT_EQ(top_.Read("cg/mine/cgroup.subtree_control"), "+cpu +memory +pids");
  EXPECT_EQ(top_.Read("cg/mine" + pool_ + "/cgroup.subtree_control"), "+cpu +memory +pids");
  EXPECT_EQ(top_.Read("cg/mine" + pool_ + "/life/memory.max"), std::to_string(68 * kMiB));
  EXPECT_EQ(top_.Read("cg/mine" + pool_ + "/life/cpu.max"), "150000 100000");
  EXPECT_EQ(top_.Read("cg/mine" + pool_ + "/life/pids.max"), "13");
}

TEST_F(StandIn, CheckingChangesNothing) {
  StartIn("mine");
  Give("mine");
  EXPECT_EQ(Refusal(), "");
  EXPECT_FALSE(fs::exists(top_ / "cg/mine/bulkhead-broker"));
  EXPECT_FALSE(fs::exists(top_ / "cg/mine/cgroup.subtree_control"));
}

TEST_F(StandIn, TheNextBrokerUsesTheSameSubtree) {
  StartIn("mine");
  StartIn("mine/bulkhead-broker");
  Give("mine");
  RunSystemd();
  Confined();
  EXPECT_TRUE(fs::exists(top_ / ("cg/mine" + pool_ + "/life/memory.max")));
  EXPECT_EQ(top_.Read("calls"), "");
}

TEST_F(StandIn, UnderSystemdTheBrokerAsksForOneScopeAndLeavesItsOwnCgroupAlone) {
  StartIn("terminal.scope");
  Give("terminal.scope");  // As all is below the user's systemd, which still manages it.
  RunSystemd();
  Pool pool(machine_);
  const Result<LifeCgroups> cgroups = Confine(pool, agent_);
  ASSERT_TRUE(cgroups.ok()) << cgroups.error().message;
  const fs::path scope = cgroups->memory->Parent().Parent().path;
  EXPECT_EQ(scope.parent_path(), top_ / UserService());
  EXPECT_EQ(top_.Read(scope / "cgroup.subtree_control"), "+cpu +memory +pids");
  EXPECT_FALSE(fs::exists(top_ / "cg/terminal.scope/cgroup.subtree_control"));

  const std::string calls = top_.Read("calls");
  EXPECT_THAT(calls, HasSubstr(Format("run/user/{}/bus -- call", machine_.uid)));
  EXPECT_THAT(calls, HasSubstr(Format("PIDs au 1 {} Delegate b true", getpid())));
  EXPECT_TRUE(Confine(pool, agent_).ok());
  EXPECT_EQ(top_.Read("calls"), calls);
}

TEST_F(StandIn, ByDefaultAllLivesShareLessThanTheBrokerMayHave) {
  StartIn("mine");
  Give("mine");
  top_.Write("cg/mine/memory.max", std::to_string(kGiB));
  top_.Write("cg/pids.max", "600\n");
  agent_.limits = {};
  const LifeCgroups cgroups = Confined();
  EXPECT_EQ(cgroups.memory->Parent().Number("memory.max"), 768 * kMiB);
  EXPECT_EQ(cgroups.pids->Parent().Number("pids.max"), 472);
  EXPECT_EQ(cgroups.pids->Number("pids.max"), 236);
  EXPECT_FALSE(cgroups.memory->Has("memory.max") || cgroups.cpu->Has("cpu.max"));
}

TEST_F(StandIn, ByDefaultNoOtherProgramIsMoved) {
  StartIn("mine");
  Give("mine");
  top_.Write("cg/mine/cgroup.procs", "1\n");
  EXPECT_THAT(Gap(), HasSubstr("has other programs"));
  agent_.limits = {};
  EXPECT_FALSE(Confined().memory);
  EXPECT_FALSE(fs::exists(top_ / "cg/mine/bulkhead-broker"));
}

TEST_F(StandIn, ByDefaultTheBrokerLeavesNoServiceAndNoLimit) {
  StartInUnit("build.service");
  EXPECT_THAT(Gap(), HasSubstr("stays in build.service, a service"));
  top_.Write(StartInUnit("small.scope") + "/cpu.max", "50000 100000\n");
  EXPECT_THAT(Gap(), HasSubstr("stays in small.scope, a cgroup with limits"));
  EXPECT_THAT(top_.Read("calls"), Not(HasSubstr("StartTransientUnit")));
}

TEST_F(StandIn, AScopeHasTheSliceAndTheLimitsThatTheBrokerHad) {
  const std::string unit = StartInUnit("small.scope");
  top_.Write(unit + "/cpu.max", "50000 100000\n");
  top_.Write(unit + "/memory.max", "1000000000\n");
  top_.Write(unit + "/pids.max", "700\n");
  top_.Write(unit + "/../pids.max", "600\n");  // The slice's goes on holding.
  Confined();
  EXPECT_THAT(top_.Read("calls"), HasSubstr("Slice s work.slice CPUQuotaPerSecUSec t 500000 "
                                            "MemoryMax t 1000000000 TasksMax t 700 0"));
}

TEST_F(StandIn, AUserUnitWithDelegateIsUsedAsItIs) {
  const std::string unit = StartInUnit("my-team.service");
  top_.Write("delegate", "b true\n");
  EXPECT_EQ(Confined().memory->Parent().Parent().path, top_ / unit);
  EXPECT_THAT(top_.Read("calls"), HasSubstr("unit/my_2dteam_2eservice"));
  EXPECT_THAT(top_.Read("calls"), Not(HasSubstr("StartTransientUnit")));
}

TEST_F(StandIn, AControllerThatTheScopeTurnsOutToLackIsExplained) {
  StartIn("session.scope");
  RunSystemd("cpu memory pids", "memory pids");
  Pool pool(machine_);
  EXPECT_THAT(Confine(pool, agent_).error().message, HasSubstr("has not passed the cpu"));
  agent_.limits.cpus.reset();
  EXPECT_TRUE(Confine(pool, agent_).ok());
}

TEST_F(StandIn, AUserWithoutABusIsToldWhatToInstall) {
  StartInUnit("terminal.scope");
  fs::remove(top_ / Format("run/user/{}/bus", machine_.uid));
  EXPECT_THAT(Refusal(), HasSubstr("install `dbus-user-session`"));
}

TEST_F(StandIn, AKillBySystemdOomdIsKnown) {
  StartIn("mine");
  Give("mine");
  const LifeCgroups cgroups = Confined();
  EXPECT_EQ(cgroups.OomKiller(), std::nullopt);
  top_.Write(cgroups.memory->File("memory.events"), "oom 0\noom_kill 1\n");
  EXPECT_EQ(cgroups.OomKiller(), "the kernel");
  ASSERT_EQ(setxattr(cgroups.memory->path.c_str(), "user.oomd_ooms", "1", 1, 0), 0);
  EXPECT_EQ(cgroups.OomKiller(), "systemd-oomd");
}

TEST_F(StandIn, SystemdsRefusalIsPassedOn) {
  StartIn("session.scope");
  RunSystemd();
  Busctl("echo 'Call failed: Access denied' >&2; exit 1");
  Pool pool(machine_);
  EXPECT_EQ(Confine(pool, agent_).error().message,
            "systemd refused StartTransientUnit: Call failed: Access denied");
}

TEST_F(StandIn, OnlyTheLimitWhoseControllerIsNotDelegatedIsRefused) {
  StartIn("session.scope");
  RunSystemd("memory pids");
  EXPECT_THAT(Refusal(), HasSubstr("coder has limits.cpus, which cannot be kept"));
  EXPECT_THAT(Refusal(), HasSubstr("Delegate=cpu memory pids"));
  agent_.limits.cpus.reset();
  EXPECT_EQ(Refusal(), "");
}

TEST_F(StandIn, WithoutDelegationOnlyDiskAndIdleCanBeHad) {
  StartIn("theirs");
  BeAStranger();
  EXPECT_THAT(Refusal(), HasSubstr("is not delegated to user"));
  agent_.limits = {.disk = kMiB};
  agent_.idle = Duration(1);
  EXPECT_EQ(Refusal(), "");
}

TEST_F(StandIn, RootChangesNoCgroupThatIsNotDelegated) {
  machine_.uid = 0;
  StartIn("some.service");
  EXPECT_THAT(Refusal(), HasSubstr("is not delegated to user 0"));

  top_.Write("proc/self/cgroup", "0::/\n");
  top_.Write("cg/cgroup.subtree_control", "cpu memory\n");
  EXPECT_THAT(Refusal(), HasSubstr("echo +pids > "));
  agent_.limits.processes.reset();
  Confined();
  EXPECT_TRUE(fs::exists(top_ / ("cg" + pool_ + "/life/memory.max")));
  EXPECT_EQ(top_.Read("cg/cgroup.subtree_control"), "cpu memory\n");
}

TEST_F(StandIn, TheTopOfAContainerIsDelegated) {
  machine_.uid = 0;
  StartIn("");
  Confined();
  EXPECT_EQ(top_.Read("cg/cgroup.subtree_control"), "+cpu +memory +pids");
}

TEST_F(StandIn, WithNoCgroupsItSaysSo) {
  Mount("/ /tmp rw - tmpfs tmpfs rw");
  EXPECT_THAT(Refusal(), HasSubstr("no cgroup file system is mounted"));
}

TEST_F(StandIn, V2CountersTellWhichLimitWasHit) {
  StartIn("mine");
  Give("mine");
  const LifeCgroups cgroups = Confined();
  top_.Write("cg/mine" + pool_ + "/life/memory.events", "low 0\nmax 7\noom 0\noom_kill 1\n");
  top_.Write("cg/mine" + pool_ + "/life/pids.events", "max 0\n");
  EXPECT_EQ(cgroups.Hit(), std::nullopt) << "it was killed for the machine's memory";
  top_.Write("cg/mine" + pool_ + "/life/pids.events", "max 2\n");
  top_.Write("cg/mine" + pool_ + "/life/pids.peak", "5\n");
  EXPECT_EQ(cgroups.Hit(), std::nullopt) << "it was a limit further up that refused";
  top_.Write("cg/mine" + pool_ + "/life/pids.peak", "13\n");
  EXPECT_EQ(cgroups.Hit(), Cause::kProcesses);
  top_.Write("cg/mine" + pool_ + "/life/memory.events", "low 0\nmax 7\noom 1\noom_kill 1\n");
  EXPECT_EQ(cgroups.Hit(), Cause::kMemory);

  top_.Write("cg/mine" + pool_ + "/life/cpu.stat", "usage_usec 2500000\nuser_usec 1\n");
  top_.Write("cg/mine" + pool_ + "/life/memory.current", "5000\n");
  top_.Write("cg/mine" + pool_ + "/life/memory.stat", "anon 3000\ninactive_file 1000\n");
  EXPECT_EQ(cgroups.CpuSeconds(), 2.5);
  EXPECT_EQ(cgroups.MemoryInUse(), 4000);
}

TEST_F(StandIn, V1InAContainerIsFoundBelowItsMountAndKeepsATighterQuotaAbove) {
  Mount("/docker/abc " + (top_ / "cpu\\040one").native() + " rw - cgroup cgroup rw,cpu,cpuacct");
  top_.Write("proc/self/cgroup", "3:cpu,cpuacct:/docker/abc\n");
  top_.Write("cpu one/cpu.cfs_period_us", "100000\n");
  top_.Write("cpu one/cpu.cfs_quota_us", "100000\n");
  top_.Write("cpu one" + pool_ + "/cpu.cfs_period_us", "100000\n");
  agent_.limits = {.cpus = 2};
  BeAStranger();
  EXPECT_THAT(Refusal(), HasSubstr("run Bulkhead as root"));
  machine_.uid = 0;
  Confined();
  EXPECT_FALSE(fs::exists(top_ / ("cpu one" + pool_ + "/life/cpu.cfs_quota_us")));
  top_.Write("cpu one/cpu.cfs_quota_us", "-1\n");
  Confined();
  EXPECT_EQ(top_.Read("cpu one" + pool_ + "/life/cpu.cfs_quota_us"), "200000");
}

}  // namespace
}  // namespace bulkhead::cgroups
