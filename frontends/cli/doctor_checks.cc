#include "frontends/cli/doctor_checks.h"

#include <sys/stat.h>

#include "base/fd.h"
#include "base/format.h"
#include "base/spawn.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOwnBubblewrap =
    "check that bwrap on PATH is the distribution's bubblewrap, and no wrapper around it";
constexpr std::string_view kOverlays =
    "this needs Linux 5.11, and $BULKHEAD_HOME on a local file system such as ext4, xfs or btrfs";
constexpr std::string_view kCgroups =
    "check that the kernel has this cgroup controller, and that nothing else manages the broker's "
    "cgroup";

// Runs a script as an agent. The script calls `fail` to say what is wrong.
Result<void> Passes(ScratchBroker& broker, ScratchBroker::Trial trial, std::string_view fix) {
  trial.script.insert(0, "fail() { echo \"$*\"; exit 1; }\n");
  BH_TRY(broker.Start(trial));
  BH_ASSIGN(const control::AgentInfo agent, broker.AwaitEnd());
  if (agent.exit_code == 0) return {};
  if (!agent.exit_code) return Error{Code::kFailed, "the agent " + *agent.ended};
  BH_ASSIGN(const std::string output, broker.Output());
  const std::string said = Excerpt(imports::Trimmed(output), 300);
  return Fail(Code::kFailed, "{}; {}", said.empty() ? "the agent " + *agent.ended : said, fix);
}

// Each hog takes a small, fixed amount, in case nothing stops it.
Result<void> IsStopped(ScratchBroker& broker, std::string_view limit, std::string_view value,
                       std::string hog, std::string_view fix) {
  BH_TRY(broker.Start({std::move(hog), Format("limits: {{{}: {}}}", limit, value)}));
  BH_ASSIGN(const control::AgentInfo agent, broker.AwaitEnd());
  if (agent.ended->starts_with(Format("ran out of {}", limit))) return {};
  if (agent.ended->starts_with("could not ")) return Error{Code::kFailed, *agent.ended};
  return Fail(Code::kFailed, "an agent that went over the limit {}; {}", *agent.ended, fix);
}

Result<void> Bubblewrap(ScratchBroker& broker) {
  return Passes(broker, {"agentlink whoami"}, kOwnBubblewrap);
}

Result<void> Namespaces(ScratchBroker& broker) {
  std::string script;
  for (const char* kind : {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}) {
    std::error_code error;
    const fs::path ours = fs::read_symlink(fs::path("/proc/self/ns") / kind, error);
    script += Format(
        "its=$(readlink /proc/self/ns/{0})\n"
        "[ \"$its\" != '{1}' ] || fail it shares the {0} namespace\n",
        kind, ours.native());
  }
  return Passes(broker, {script}, kOwnBubblewrap);
}

Result<void> Files(ScratchBroker& broker) {
  const std::string folder = QuoteJson(broker.folder().native());
  return Passes(broker,
                {R"(
    [ ! -e "$FOLDER" ] || fail it sees files of the host
    [ ! -w /usr ] || fail it can write to /usr)",
                 Format("env: {{FOLDER: {}}}", folder)},
                kOwnBubblewrap);
}

// The bounding set is not checked: bubblewrap leaves in it the capabilities that are newer than its
// build, and under NoNewPrivs nothing can be gained from it.
Result<void> Capabilities(ScratchBroker& broker) {
  return Passes(broker, {R"(
    for set in CapEff CapPrm CapInh CapAmb; do
      grep -q "^$set:.0*$" /proc/self/status || fail "$set is not empty"
    done
    grep -q '^NoNewPrivs:.1' /proc/self/status || fail setuid programs still work)"},
                kOwnBubblewrap);
}

Result<void> Seccomp(ScratchBroker& broker) {
  // A container has a filter of its own, which the sandbox's must be added to.
  std::string ours = "none";
  for (const std::string& line : SplitSkippingEmpty(imports::TextOf("/proc/self/status"), '\n')) {
    if (line.starts_with("Seccomp_filters:")) ours = line;
  }
  return Passes(broker,
                {Format("grep -q '^Seccomp:.2' /proc/self/status || fail it has no filter\n"
                        "! grep -qx '{}' /proc/self/status || fail it has no filter of its own",
                        ours)},
                "use a kernel that was built with CONFIG_SECCOMP_FILTER");
}

Result<void> Nesting(ScratchBroker& broker) {
  return Passes(broker, {R"(
    command -v unshare >/dev/null || fail there is no unshare to try it with: install util-linux
    ! unshare --user true 2>/dev/null || fail it can make a user namespace)"},
                kOwnBubblewrap);
}

Result<void> Network(ScratchBroker& broker) {
  return Passes(broker, {R"(
    routes=$(sed 1d /proc/net/route)
    [ -z "$routes" ] || fail it has a route out
    ! grep -q control.sock /proc/net/unix || fail it sees sockets of the host)"},
                kOwnBubblewrap);
}

Result<void> Workspace(ScratchBroker& broker) {
  const fs::path file = broker.folder() / "project/file";
  if (mkdir(file.parent_path().c_str(), 0755) != 0) return FailErrno("cannot make a project");
  BH_TRY(ReplaceFile(file, "old", /*sync=*/false));
  BH_TRY(Passes(broker, {"grep -q old file; echo new > file", "workspace: {from: project}"},
                kOverlays));
  if (imports::TextOf(file) == "old") return {};
  return Fail(Code::kFailed, "the agent changed the original; {}", kOverlays);
}

Result<void> Templates(ScratchBroker& broker) {
  return Passes(broker,
                {"grep -q baked /opt/doctor; echo changed > /opt/doctor", "template: tiny",
                 "templates: {tiny: {setup: ['mkdir -p /opt; echo baked > /opt/doctor']}}"},
                kOverlays);
}

// The broker knows its means of protection once it has started an agent.
Result<std::string> DefaultProtection(ScratchBroker& broker) {
  BH_ASSIGN(const auto status, broker.Call(control::BrokerStatus{}));
  std::string means = "with no `limits`: " + status.protection.value_or("unknown");
  if (!status.protection_gap) return means;
  return Fail(Code::kFailed, "{}. Cgroups would do better, but {}", means, *status.protection_gap);
}

Result<void> Memory(ScratchBroker& broker) {
  return IsStopped(broker, "memory", "32MiB", "dd if=/dev/zero of=/dev/null bs=96M count=1",
                   kCgroups);
}

Result<void> Cpus(ScratchBroker& broker) {
  // The fields are the CPU time of its children, in hundredths of a second.
  return Passes(broker,
                {R"(
    timeout 0.6 sh -c 'while :; do :; done' || true
    used=$(($(cut -d' ' -f16,17 /proc/$$/stat | tr ' ' +)))
    [ $used -le 36 ] || fail a fifth of a core gave it ${used}0 ms of 600)",
                 "limits: {cpus: 0.2}"},
                kCgroups);
}

Result<void> Processes(ScratchBroker& broker) {
  return IsStopped(broker, "processes", "16", "for i in $(seq 32); do sleep 5 & done; wait",
                   kCgroups);
}

Result<void> Disk(ScratchBroker& broker) {
  return IsStopped(broker, "disk", "1MiB", "head -c 4M /dev/urandom > hog; sleep 10",
                   "check that the broker can read all of $BULKHEAD_HOME");
}

Result<void> Freezing(ScratchBroker& broker) {
  BH_TRY(broker.Start({"for i in $(seq 5000); do echo; sleep 0.02; done"}));
  size_t printed = 0;
  const auto await = [&](std::string_view what, Duration interval, bool more) {
    return broker.Until(what, interval, [&]() -> Result<bool> {
      BH_ASSIGN(const std::string output, broker.Output());
      return (std::exchange(printed, output.size()) != output.size()) == more;
    });
  };
  BH_TRY(await("the agent printed nothing", Duration(10), true));
  BH_TRY(broker.Call(control::Pause{}));
  printed = 0;  // So that the two counts that must agree are an interval apart.
  BH_TRY(await("a paused agent did not stop", Duration(200), false));
  BH_TRY(broker.Call(control::Resume{}));
  return await("a resumed agent did not go on", Duration(10), true);
}

Result<void> Local(ScratchBroker& broker) {
  return Passes(broker, {"agentlink whoami", "sandbox: local"},
                "check that agentlink is beside bulkhead, and of the same version");
}

Result<void> IsInstalled(std::string_view program) {
  if (!FindOnPath(program, SearchPath("")).empty()) return {};
  return Fail(Code::kNotFound, "it is not on PATH; run `apt install {0}` or `dnf install {0}`",
              program);
}

}  // namespace

std::vector<DoctorCheck> DoctorChecks() {
  using enum DoctorCheck::Part;
  return {
      {"bubblewrap", kSandbox, "an agent starts and reaches the broker", Bubblewrap},
      {"namespaces", kIsolation, "it has its own users, mounts, processes and IPC", Namespaces},
      {"files", kIsolation, "it sees none of yours, and cannot change /usr", Files},
      {"capabilities", kIsolation, "it has none, and can gain none", Capabilities},
      {"seccomp", kIsolation, "its system calls are filtered", Seccomp},
      {"nesting", kIsolation, "it cannot make user namespaces", Nesting},
      {"network", kIsolation, "it has no route out", Network},
      {"workspace", kFeature, "an overlay keeps its changes from the original", Workspace},
      {"templates", kFeature, "one is baked, and an agent starts from it", Templates},
      {.name = "protection", .part = kFeature, .run_for_claim = DefaultProtection},
      {"memory", kFeature, "an agent over the limit is stopped", Memory},
      {"cpus", kFeature, "a busy agent is held to the limit", Cpus},
      {"processes", kFeature, "an agent over the limit is stopped", Processes},
      {"disk", kFeature, "an agent over the limit is stopped", Disk},
      {"freezing", kFeature, "a paused agent stands still until it is resumed", Freezing},
      {"local", kIndependent, "an agent starts with `sandbox: local`", Local},
      {"git", kIndependent, "a repository can be a workspace",
       [](ScratchBroker&) { return IsInstalled("git"); }},
      {"skopeo", kIndependent, "images can come from registries",
       [](ScratchBroker&) { return IsInstalled("skopeo"); }},
  };
}

}  // namespace bulkhead::cli
