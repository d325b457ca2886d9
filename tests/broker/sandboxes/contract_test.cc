// What a Backend and its boxes must do. tests/e2e/test_contract.py asks the same of providers.

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/local/launch.h"
#include "tests/broker/sandboxes/rig.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using topologies::SandboxKind;

constexpr const char* kAwaitGo = "until [ -e go ]; do sleep 0.01; done; ";

class Contract : public Rig, public testing::WithParamInterface<SandboxKind> {
 protected:
  Contract() { kind_ = GetParam(); }

  void Go() { WriteText(Workspace() / "go", ""); }

  Seed SeedOf(const std::string& text) {
    WriteText(scratch_.home() / "../src/tool/run", text, 0700);
    return *SnapshotFiles({{scratch_.home() / "../src/tool", "tool"}}, scratch_.home() / "seeds",
                          scratch_.home());
  }
};

INSTANTIATE_TEST_SUITE_P(, Contract, testing::Values(SandboxKind::kBubblewrap, SandboxKind::kLocal),
                         [](const auto& kind) {
                           return kind.param == SandboxKind::kLocal ? "Local" : "Bubblewrap";
                         });

std::string Numbers(int last) {
  std::string text;
  for (int i = 1; i <= last; ++i) text += std::to_string(i) + "\n";
  return text;
}

TEST_P(Contract, ReportsOutputAndExitCode) {
  Watched& agent = Start(Spec("echo out; echo err >/dev/stderr; cat; exit 137"));
  EXPECT_EQ(EndOf(agent).Describe(), "exited with code 137");
  EXPECT_TRUE(agent.started);
  EXPECT_EQ(Printed(agent), "out\n");
  EXPECT_EQ(Printed(agent, StdStream::kStderr), "err\n");
}

TEST_P(Contract, TellsASignalFromAnExitCode) {
  EXPECT_EQ(EndOf(Start(Spec("kill -9 $$"))).Describe(), "was killed by signal 9 (SIGKILL)");
}

TEST_P(Contract, NamesAProgramThatCannotStart) {
  OutputOf(Spec("echo 'echo hi' >plain; printf '#!/bin/sh\\r\\n' >crlf; chmod +x crlf"));
  for (const auto& [program, reason] :
       std::map<std::string, std::string>{{"python9", "python9: no such program on PATH"},
                                          {"./absent", "./absent: no such file"},
                                          {"./plain", "./plain is not executable"},
                                          {"./crlf", "the interpreter of ./crlf is missing"}}) {
    LifeSpec spec = Spec("");
    spec.agent.run = {program};
    Watched& agent = Start(spec);
    EXPECT_THAT(EndOf(agent).Describe(), HasSubstr("could not start: " + reason));
    EXPECT_FALSE(agent.started);
  }
}

TEST_P(Contract, GivesACleanEnvironmentAndNoStrayDescriptors) {
  setenv("HOST_ONLY", "1", 1);
  const Fd inheritable(dup(STDOUT_FILENO));
  LifeSpec spec = Spec(
      "echo $AGENTLINK_NAME $AGENTLINK_SESSION $MINE ${HOST_ONLY-unset}; ls /proc/$$/fd; "
      "basename $(command -v agentlink); grep SigBlk /proc/self/status");
  spec.agent.env = {{"MINE", "é"}, {"PATH", "/usr/bin:/bin"}};
  EXPECT_EQ(OutputOf(spec),
            "coder.1 team é unset\n0\n1\n2\nagentlink\nSigBlk:\t0000000000000000\n");
}

TEST_P(Contract, ReachesEachBrokerThatListensOnItsSocket) {
  const LifeSpec spec = Spec("");
  const fs::path path = *PrepareAgentSocket(spec.folder);
  Watched& agent = Started(spec);
  for (int broker = 0; broker < 2; ++broker) {
    const Fd listener = *ListenUnix(path, 0666);
    const auto exec = agent.life->Run({"/usr/bin/python3", "-c",
                                       "import os, socket\n"
                                       "socket.socket(socket.AF_UNIX).connect(os.environ['"
                                       "AGENTLINK_ENDPOINT'][len('ipc://'):])"});
    EXPECT_EQ(ReadToEnd(*exec).err, "");
    EXPECT_TRUE(Fd(accept(listener.get(), nullptr, nullptr)));
  }
}

TEST_P(Contract, KillsWhatTheAgentLeavesBehind) {
  const std::string sleep = UniqueSleep();
  Watched& agent = Started(Spec(Format("(setsid {0} &); {0} & {1}", sleep, kAwaitGo)));
  Until([&] { return CountProcesses(sleep) == 2; });
  Go();
  EXPECT_EQ(EndOf(agent).cause, Cause::kExited);
  EXPECT_EQ(CountProcesses(sleep), 0);
  const LifeFolder folder{agent.spec.folder};
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(agent.spec.folder), {}),
              testing::UnorderedElementsAre(folder.ending(), folder.limits()));
}

TEST_P(Contract, KillKeepsWhatWasPrinted) {
  Watched& agent = Started(Spec("trap '' TERM; seq 200000; touch printed; " + UniqueSleep()));
  WithoutBrokerUntil([&] { return fs::exists(Workspace() / "printed"); });
  agent.life->Kill();
  EXPECT_EQ(EndOf(agent).cause, Cause::kKilled);
  EXPECT_TRUE(Printed(agent) == Numbers(200000));
}

TEST_P(Contract, KillWorksAtEveryMomentOfAStart) {
  const std::string sleep = UniqueSleep();
  for (int turns = 0; turns < 12; ++turns) {
    Watched& agent = Start(Spec("exec " + sleep));
    Until([left = turns]() mutable { return left-- == 0; });
    agent.life->Kill();
    EXPECT_EQ(EndOf(agent).cause, Cause::kKilled);
    EXPECT_EQ(CountProcesses(sleep), 0);
  }
}

TEST_P(Contract, ALaunchThatIsKilledEarlyLeavesTheVolumeAlone) {
  const LifeSpec spec = Spec("true");
  cgroups::Pool pool(options_.machine);
  cgroups::LifeLimits limits(pool, {spec.folder}, spec.volume, {});
  std::stop_source killed;
  killed.request_stop();
  SeedDelivery seed;
  const Result<Fd> warden =
      LaunchSandbox(spec, options_, *MakeNoIsolation(options_), limits, seed, killed.get_token());
  ASSERT_FALSE(warden);
  EXPECT_EQ(warden.error().code, Code::kCancelled);
  EXPECT_FALSE(fs::exists(spec.volume));
}

TEST_P(Contract, KillNeedsNoHelpFromTheSupervisor) {
  const std::string sleep = UniqueSleep();
  Watched& agent = Started(Spec(sleep));
  ASSERT_EQ(kill(agent.life->status().pid.value(), SIGSTOP), 0);
  agent.life->Kill();
  EXPECT_EQ(EndOf(agent).cause, Cause::kKilled);
  EXPECT_EQ(CountProcesses(sleep), 0);
}

TEST_P(Contract, EndsWholeWhenItsSupervisorOrWardenIsKilled) {
  for (const bool warden : {false, true}) {
    const std::string sleep = UniqueSleep();
    Watched& agent = Started(Spec(Format("setsid {0} & {0}", sleep)));
    Until([&] { return CountProcesses(sleep) == 2; });
    const pid_t pid = warden ? std::stoi(*ReadFile(LifeFolder{agent.spec.folder}.warden(), 64))
                             : agent.life->status().pid.value();
    ASSERT_EQ(kill(pid, SIGKILL), 0);
    EXPECT_EQ(EndOf(agent).cause, Cause::kLost);
    EXPECT_EQ(CountProcesses(sleep), 0);
  }
}

TEST_P(Contract, OutputIsWholeAcrossManyBrokers) {
  constexpr int kLast = 2'000'000;  // More than a supervisor holds, so the agent has to wait.
  Watched* agent = &Started(Spec(Format("seq {}; exit 4", kLast)));
  for (int crash = 0; crash < 10; ++crash) {
    Crash(*agent);
    agent = &Adopt(agent->spec);
    const uint64_t before = agent->spec.log->End();
    Until([&] { return agent->spec.log->End() > before + 300'000; });
  }
  EXPECT_EQ(EndOf(*agent).Describe(), "exited with code 4");
  EXPECT_TRUE(Printed(*agent) == Numbers(kLast));
}

TEST_P(Contract, AnExitWhileNoBrokerRanIsReported) {
  const std::string sleep = UniqueSleep();
  Watched& agent =
      Started(Spec(Format("{} & echo before; {} echo after; exit 3", sleep, kAwaitGo)));
  Until([&] { return !Printed(agent).empty() && CountProcesses(sleep) == 1; });
  Crash(agent);
  Go();
  WithoutBrokerUntil([&] { return CountProcesses(sleep) == 0; });
  Watched& adopted = Adopt(agent.spec);
  EXPECT_EQ(EndOf(adopted).Describe(), "exited with code 3");
  EXPECT_EQ(Printed(adopted), "before\nafter\n");

  Crash(adopted);  // Before the store had the ending.
  EXPECT_EQ(EndOf(Adopt(agent.spec)).Describe(), "exited with code 3");
}

TEST_P(Contract, AdoptingWhatNeverStartedLeavesNothing) {
  const LifeSpec spec = Spec("true");
  ASSERT_TRUE(PrepareAgentSocket(spec.folder));
  EXPECT_EQ(EndOf(Adopt(spec)).cause, Cause::kNeverRan);
  EXPECT_FALSE(fs::exists(spec.folder));
}

TEST_P(Contract, AdoptingAHalfStartedLifeLeavesNothing) {
  Watched& agent = Start(Spec("touch ran"));
  Until(
      [&] { return agent.life->status().pid.has_value(); });  // Reached, but not yet told to start.
  const pid_t pid = agent.life->status().pid.value();
  Crash(agent);
  EXPECT_EQ(EndOf(Adopt(agent.spec)).cause, Cause::kNeverRan);
  EXPECT_FALSE(fs::exists(Format("/proc/{}", pid)));
  EXPECT_THAT(NamesIn(agent.spec.folder), testing::ElementsAre("enclosure"));  // For Reap.
  EXPECT_FALSE(fs::exists(Workspace() / "ran"));
}

TEST_P(Contract, ALifeWhoseStartWasOnItsWayIsNotTakenForLost) {
  Watched& agent = Start(Spec("touch ran"));
  Until([&] { return agent.life->status().pid.has_value(); });
  Crash(agent);
  const LifeFolder folder{agent.spec.folder};
  ASSERT_TRUE(Open(folder.told(), O_WRONLY | O_CREAT));
  // Once it hangs up on this, the supervisor has seen a broker go.
  if (const Result<Fd> link = ConnectUnix(folder.link_socket())) {
    shutdown(link->get(), SHUT_WR);
    static_cast<void>(ReadAll(link->get(), 1024));
  }
  EXPECT_EQ(EndOf(Adopt(agent.spec)).cause, Cause::kNeverRan);
  EXPECT_FALSE(fs::exists(Workspace() / "ran"));
}

TEST_P(Contract, ReapsALifeThatNobodyKnows) {
  const std::string sleep = UniqueSleep();
  Watched& agent = Started(Spec(sleep));
  Crash(agent);
  Until([&] { return CountProcesses(sleep) == 1; });
  Reap(agent.spec.folder);
  EXPECT_EQ(CountProcesses(sleep), 0);
  EXPECT_FALSE(fs::exists(agent.spec.folder));
}

TEST_P(Contract, APauseThatComesBeforeTheStartHoldsAcrossBrokersUntilAKill) {
  Watched& agent = Start(Spec(UniqueSleep()));
  ASSERT_TRUE(agent.life->abilities().pauses);
  agent.life->SetPaused(true);
  Until([&] { return agent.started && !agent.life->is_settling(); });
  Crash(agent);
  Watched& adopted = Adopt(agent.spec);
  // An adopted box is frozen again, which would catch a command that had begun by then.
  Until([&] { return adopted.started && !adopted.life->is_settling(); });
  EXPECT_TRUE(adopted.life->is_paused());
  EXPECT_EQ(ReadToEnd(*adopted.life->Run({"echo", "entered"})).out, "entered\n");
  adopted.life->Kill();
  EXPECT_EQ(EndOf(adopted).cause, Cause::kKilled);
  EXPECT_FALSE(adopted.life->is_settling());
}

TEST_P(Contract, QuestionsAreAnsweredThoughTheBoxIsDestroyedFirst) {
  Watched& agent = Started(Spec("head -c 1000000 /dev/zero >file; touch written; exec sleep 600"));
  Until([&] { return fs::exists(Workspace() / "written"); });
  const Promise<BoxUsage> usage = agent.life->Measure();
  const Promise<bool> first = agent.life->CheckLimits();
  const Promise<bool> second = agent.life->CheckLimits();
  Crash(agent);
  EXPECT_GE(Await(usage).disk, 1'000'000);
  EXPECT_FALSE(Await(first));
  EXPECT_FALSE(Await(second));
}

TEST_P(Contract, ABoxThatHitsALimitEndsItselfAndNamesIt) {
  LifeSpec spec = Spec("for n in 1 2 3; do head -c 1000000 /dev/zero >$n; done; exec sleep 600");
  spec.agent.limits.disk = 2 * kMiB;
  Watched& agent = Start(spec);
  EXPECT_TRUE(agent.life->abilities().can_hit_limit);
  EXPECT_EQ(EndOf(agent).Describe(), "ran out of disk (limits.disk: 2 MiB)");
  EXPECT_TRUE(Await(agent.life->CheckLimits()));
}

TEST_P(Contract, AVolumeOutlastsLivesAndChangesOfKind) {
  OutputOf(Spec("mkdir d; echo 1 >d/a; echo 2 >$HOME/b; chmod 0 . $HOME"));
  LifeSpec other = Spec("echo 3 >>d/a; cat d/a $HOME/b");
  other.agent.sandbox =
      kind_ == SandboxKind::kLocal ? SandboxKind::kBubblewrap : SandboxKind::kLocal;
  EXPECT_EQ(OutputOf(other), "1\n3\n2\n");
}

TEST_P(Contract, ASeedIsCopiedOnceAndAgainWhenItChanges) {
  const auto run = [&](const std::string& script, const std::string& tool) {
    LifeSpec spec = Spec(script);
    spec.seed = SeedOf(tool);
    return OutputOf(spec);
  };
  EXPECT_EQ(run("tool/run; echo 'echo edited' >tool/run", "echo one"), "one\n");
  EXPECT_EQ(run("tool/run; echo mine >own; ln -sf ../own tool/run; chmod 500 tool", "echo one"),
            "edited\n");
  EXPECT_EQ(run("tool/run; cat own; readlink tool/run.agent", "echo two"), "two\nmine\n../own\n");
}

TEST_P(Contract, ExecCarriesLargeStreamsBothWays) {
  const auto exec =
      Start(Spec("")).life->Run({"sh", "-c", "cat; echo $AGENTLINK_NAME >&2; exit 7"});
  const std::string input = Numbers(500'000) + std::string("\0\xff", 2);
  bool taken = false;
  exec->Write(input, false, [&] { exec->Write("", true, [&] { taken = true; }); });
  const ExecOutput output = ReadToEnd(*exec);
  Until([&] { return taken; });
  EXPECT_TRUE(output.out == input);
  EXPECT_EQ(output.err, "coder.1\n");
  EXPECT_EQ(output.exit_code, 7);
}

TEST_P(Contract, AnUnreadExecWaitsAndHoldsUpNoOther) {
  Box& life = *Started(Spec("")).life;
  const auto flood = life.Run({"sh", "-c", "seq 500000; touch finished"});
  EXPECT_EQ(ReadToEnd(*life.Run({"sh", "-c", "sleep 0.2; ls"})).out, "");
  EXPECT_TRUE(ReadToEnd(*flood).out == Numbers(500'000));
}

TEST_P(Contract, ExecNamesAMissingProgram) {
  const ExecOutput output = ReadToEnd(*Started(Spec("")).life->Run({"python9"}));
  EXPECT_EQ(output.exit_code, 127);
  EXPECT_THAT(output.err, testing::StartsWith("python9: no such program on PATH; "));
}

TEST_P(Contract, ExecEndsThoughItLeavesAProcessBehind) {
  const std::string sleep = UniqueSleep();
  Box& life = *Started(Spec("")).life;
  EXPECT_EQ(ReadToEnd(*life.Run({"sh", "-c", sleep + " & echo done"})).out, "done\n");
  Until([&] { return CountProcesses(sleep) == 1; });
}

TEST_P(Contract, DroppingAnExecKillsIt) {
  const std::string sleep = UniqueSleep();
  Watched& agent = Started(Spec(""));
  auto exec = agent.life->Run({"sh", "-c", Format("{0} & {0}", sleep)});
  Until([&] { return CountProcesses(sleep) == 2; });
  exec.reset();
  Until([&] { return CountProcesses(sleep) == 0; });
  EXPECT_FALSE(agent.ending);
}

TEST_P(Contract, ExecEndsWithItsLife) {
  Watched& agent = Started(Spec(""));
  const auto running = agent.life->Run({"cat"});
  agent.life->Kill();
  EndOf(agent);
  const auto late = agent.life->Run({"true"});
  agent.life.reset();
  EXPECT_EQ(ReadToEnd(*running).exit_code, 137);
  EXPECT_EQ(ReadToEnd(*late).err, "the command was cut off: coder.1 was stopped\n");
}

TEST_P(Contract, EverydayToolsWork) {
  EXPECT_EQ(OutputOf(Spec(R"(set -e
      echo 'int main() { return 0; }' >a.c; cc a.c -o a; ./a
      git init -q . 2>/dev/null; git add a.c; git commit -qm first; git log --format=%an
      echo 1 2 | awk '{ print $1 + $2 }'
      /usr/bin/python3 -c 'if 1:
        import multiprocessing, socket
        with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-4]))
        print(socket.gethostbyname("localhost"))')")),
            "coder.1\n3\n[4]\n127.0.0.1\n");
}

}  // namespace
}  // namespace bulkhead::sandbox
