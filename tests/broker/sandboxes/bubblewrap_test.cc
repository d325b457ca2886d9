#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/format.h"
#include "broker/sandboxes/local/probe.h"
#include "tests/broker/sandboxes/rig.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Bubblewrap : public Rig {
 protected:
  // Puts a script in place of bwrap, with $real naming the true one.
  void StandIn(const std::string& script) {
    options_.bwrap = scratch_.top() / "bwrap";
    WriteText(options_.bwrap,
              Format("#!/bin/sh\nreal={}\n{}\n", ProbeBwrap({})->program.native(), script), 0755);
  }

  std::string Refusal(const fs::path& from, const fs::path& to) {
    LifeSpec spec = Spec("true");
    spec.agent.mounts = {{from, to}};
    const Ending ending = EndOf(Start(spec));
    EXPECT_EQ(ending.cause, Cause::kNoSandbox);
    return ending.detail;
  }

  // The errno of each system call, given as a Python tuple.
  std::string Errors(const std::string& calls) {
    return OutputOf(Spec(Format(R"(/usr/bin/python3 -c 'if 1:
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        print(*("ok" if libc.syscall(*call) >= 0 else errno.errorcode[ctypes.get_errno()]
                for call in [{}]))')",
                                calls)));
  }
};

// With the installed bubblewrap, and with one that has only the options of 0.6.
class Confinement : public Bubblewrap, public testing::WithParamInterface<bool> {
 protected:
  Confinement() {
    if (!GetParam()) return;
    StandIn(R"(newer='--size|--disable-userns|-bind-fd|overlay'
               if [ "$1" = --help ]; then $real --help | grep -Ev -e "$newer"; exit; fi
               if grep -Eqz -e "$newer" /proc/self/fd/$2; then echo Unknown option >&2; exit 1; fi
               exec $real "$@")");
  }
};

INSTANTIATE_TEST_SUITE_P(, Confinement, testing::Bool(),
                         [](const auto& old) { return old.param ? "Old" : "Installed"; });

TEST_P(Confinement, SharesNoNamespaceAndHasNoPrivilege) {
  Watched& agent = Started(Spec(""));
  const fs::path process = Format("/proc/{}", agent.life->status().pid.value());
  for (const char* kind : {"cgroup", "ipc", "mnt", "net", "pid", "user", "uts"}) {
    const ExecOutput inside =
        ReadToEnd(*agent.life->Run({"readlink", Format("/proc/self/ns/{}", kind)}));
    EXPECT_THAT(inside.out, testing::StartsWith(kind));
    EXPECT_NE(inside.out, fs::read_symlink(fs::path("/proc/self/ns") / kind).native() + "\n");
  }
  EXPECT_THAT(*ReadFile(process / "status", kMiB),
              AllOf(Not(HasSubstr("Uid:\t0")), HasSubstr("CapPrm:\t0000000000000000"),
                    testing::ContainsRegex("CapBnd:\t.{7}0{9}"), HasSubstr("NoNewPrivs:\t1"),
                    HasSubstr("Seccomp:\t2")));
}

TEST_P(Confinement, RefusesRiskySystemCalls) {
  EXPECT_EQ(
      Errors(Format("({}, {}), ({}, 0, 0), ({}, 0, 0, 0), ({}, 0, 0), ({}, 0, 0, 0)", SYS_unshare,
                    CLONE_NEWUSER, SYS_clone3, SYS_keyctl, SYS_io_uring_setup, SYS_bpf)),
      "EPERM ENOSYS ENOSYS ENOSYS ENOSYS\n");
  EXPECT_EQ(Errors(Format("({0}, {1}, 1, 0), ({0}, {2}, 1, 0)", SYS_socket, AF_INET, AF_VSOCK)),
            "ok ENOSYS\n");
}

TEST_P(Confinement, OnlyItsVolumeAndBoundedScratchAreWritable) {
  options_.tmp_size = options_.shm_size = 2 * kMiB;
  EXPECT_EQ(OutputOf(Spec(R"(
      for d in / /usr /etc /dev /run /run/bulkhead/* /home /workspace $HOME /tmp /dev/shm; do
        if [ -w $d ]; then echo $d; fi
      done
      for d in /tmp /dev/shm; do
        head -c 1M /dev/zero >$d/a && echo fits
        head -c 3M /dev/zero >$d/b || echo full
      done)")),
            "/workspace\n/home/agent\n/tmp\n/dev/shm\nfits\nfull\nfits\nfull\n");
}

TEST_P(Confinement, MountsAreReadOnlyEvenFromAClosedFolder) {
  const fs::path data = scratch_.home().parent_path() / "data";
  WriteText(data / "a", "text\n", 0666);
  LifeSpec spec = Spec("cat /data/a /tmp/one; (echo x >>/data/a) || echo refused");
  spec.agent.mounts = {{data, "/data"}, {data / "a", "/tmp/one"}};
  EXPECT_EQ(OutputOf(spec), "text\ntext\nrefused\n");
}

TEST_F(Bubblewrap, TheAgentCannotStopOrReadItsSupervisor) {
  EXPECT_EQ(OutputOf(Spec("kill -STOP 1; kill -TERM 1; kill -KILL 1; "
                          "cat /proc/1/maps || readlink /proc/1/fd/3 || echo refused")),
            "refused\n");
}

TEST_F(Bubblewrap, TheAgentIsAUserOnAHostOfItsOwn) {
  EXPECT_EQ(OutputOf(Spec("id -un; uname -n; pwd; cd; pwd")),
            "agent\ncoder-1\n/workspace\n/home/agent\n");
}

TEST(CheckSandboxUser, RefusesRoot) { EXPECT_FALSE(CheckSandboxUser(0, 0)); }

TEST_F(Bubblewrap, MasksAHomeThatLiesInUsr) {
  options_.home = "/usr/include";
  EXPECT_EQ(OutputOf(Spec("ls -A /usr/include")), "");
}

TEST_F(Bubblewrap, RefusesMountsThatAreUnsafeOrMissing) {
  const fs::path data = scratch_.top() / "data";
  WriteText(data / "a", "");
  fs::create_symlink(scratch_.home(), scratch_.top() / "alias");
  for (const fs::path& from : {scratch_.top(), scratch_.top() / "alias", scratch_.home() / "log"}) {
    EXPECT_THAT(Refusal(from, "/data"), HasSubstr("would expose $BULKHEAD_HOME"));
  }
  EXPECT_THAT(Refusal(data, "/workspace/data"), HasSubstr("the sandbox's own /workspace"));
  EXPECT_THAT(Refusal(data, "/usr/"), HasSubstr("the sandbox's own /usr"));
  EXPECT_THAT(Refusal(data / "absent", "/data"), HasSubstr("data/absent: No such file"));
}

TEST_F(Bubblewrap, SaysHowToInstallItAndNoticesWhenItIs) {
  options_.bwrap = scratch_.top() / "bwrap";
  EXPECT_THAT(EndOf(Start(Spec("true"))).detail, HasSubstr("apt install bubblewrap"));
  StandIn("echo usage: bwrap");
  EXPECT_THAT(EndOf(Start(Spec("true"))).detail, HasSubstr("0.6 or later"));
  StandIn("exec $real \"$@\"");
  EXPECT_EQ(OutputOf(Spec("echo ran")), "ran\n");
}

TEST_F(Bubblewrap, ExplainsARefusalAndRunsNothing) {
  StandIn(R"([ "$1" = --help ] && exec $real --help
             echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1)");
  const Ending ending = EndOf(Start(Spec("touch ran")));
  EXPECT_EQ(ending.cause, Cause::kNoSandbox);
  EXPECT_THAT(ending.detail, AllOf(HasSubstr("user namespaces are refused"), HasSubstr("uid map")));
  EXPECT_FALSE(fs::exists(Workspace() / "ran"));
}

TEST_F(Bubblewrap, AStartThatHangsCanBeKilled) {
  const std::string sleep = UniqueSleep();
  StandIn("[ \"$1\" = --help ] && exec $real --help; trap '' TERM; " + sleep);
  Watched& agent = Start(Spec("true"));
  Until([&] { return CountProcesses(sleep) == 1; });
  agent.life->Kill();
  EXPECT_EQ(EndOf(agent).cause, Cause::kKilled);
  EXPECT_EQ(CountProcesses(sleep), 0);
}

TEST_F(Bubblewrap, AKillDoesNotWaitForALaunchThatIsStuck) {
  const fs::path go = scratch_.top() / "go";
  StandIn(Format("until [ -e {} ]; do sleep 0.01; done; exec $real \"$@\"", go.native()));
  Watched& agent = Start(Spec("touch ran"));
  agent.life->Kill();
  EXPECT_EQ(EndOf(agent).cause, Cause::kKilled);
  WriteText(go, "");
  EXPECT_EQ(OutputOf(Spec("ls")), "");
}

TEST(ExplainRefusal, NamesTheFixForEachCause) {
  const std::string printed = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted";
  EXPECT_THAT(
      ExplainRefusal(printed, {.apparmor = true, .agentlink = "/my build/agentlink"}),
      HasSubstr("profile agentlink \"/my build/agentlink\" flags=(unconfined) { userns, }"));
  EXPECT_THAT(ExplainRefusal(printed, {.container = true}), HasSubstr("seccomp=unconfined"));
  EXPECT_THAT(ExplainRefusal(printed, {.only_root = true}), HasSubstr("userns_clone=1"));
  EXPECT_THAT(ExplainRefusal(printed, {.none_allowed = true}), HasSubstr("max_user_namespaces="));
  EXPECT_EQ(ExplainRefusal("bwrap: Can't mkdir /usr/x", {.apparmor = true}),
            "bwrap: Can't mkdir /usr/x");
}

// A stand-in for the supervisor sends these bytes, and then stays.
class BrokenSupervisor : public Rig, public testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(, BrokenSupervisor,
                         testing::Values("b'\\xff' * 64", "frame(99, {})", "frame(1, {}) * 2",
                                         "hello", "frame(2, {'offset': 2**64 - 1, 'data': b'xy'})",
                                         "frame(2, {'data': 5})",
                                         "frame(4, {'channel': 1, 'data': b'x' * 60000}) * 5",
                                         "frame(5, {'channel': 1, 'bytes': 1})"));

TEST_P(BrokenSupervisor, CostsOnlyItsOwnLife) {
  const std::string sleep = UniqueSleep();
  const fs::path stand_in = scratch_.top() / "agentlink";
  WriteText(stand_in,
            Format(R"(#!/usr/bin/python3
import msgpack, os, socket, sys
if sys.argv[2] == "guard":
    os.execv("{}", sys.argv)
def frame(kind, fields):
    body = bytes([kind]) + msgpack.packb(fields)
    return len(body).to_bytes(4, "big") + body
hello = frame(0, dict(version=1))
link, _ = socket.socket(fileno=3).accept()
link.sendall(hello + {})
os.system("{}")
)",
                   options_.agentlink.native(), GetParam(), sleep),
            0755);
  options_.agentlink = stand_in;
  kind_ = topologies::SandboxKind::kLocal;
  Watched& agent = Start(Spec(""));
  const auto exec = agent.life->Run({"true"});
  EXPECT_THAT(EndOf(agent).Describe(), HasSubstr("was lost: its supervisor sent"));
  EXPECT_EQ(CountProcesses(sleep), 0);
}

}  // namespace
}  // namespace bulkhead::sandbox
