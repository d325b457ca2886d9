// The command `doctor`. Each of its checks tries one feature of the sandbox for real, and then it
// tries the providers.

#include <sys/stat.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/spawn.h"
#include "base/text.h"
#include "broker/home/config.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/doctor_broker.h"
#include "frontends/library/inputs.h"
#include "protocol/wire/json.h"
#include "topologies/model.h"

namespace bulkhead::cli {
namespace {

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

struct DoctorCheck {
  enum class Part {
    kSandbox,      // Whether there is a default sandbox at all. It is the first.
    kIsolation,    // The default sandbox is unfit for use if this fails.
    kFeature,      // It needs the default sandbox, but the sandbox is usable without it.
    kIndependent,  // It does not need the default sandbox.
  };

  std::string_view name;
  Part part;
  std::string_view claim;  // What holds if it passes.
  // The error says what happened, and how to fix it.
  Result<void> (*run)(ScratchBroker& broker);
  // Replaces `claim` and `run`, for a check whose claim depends on the machine.
  Result<std::string> (*run_for_claim)(ScratchBroker& broker) = nullptr;
};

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

// Returns the providers that --sandbox names, or else those that the config file has options for.
// No others are tried, since trying one may call a paid service.
Result<std::vector<topologies::ProviderChoice>> KindsToTry(const std::optional<std::string>& option,
                                                           const Config& config) {
  if (option) {
    topologies::Source source{.text = "agents: [a]", .path = "/doctor.yaml"};
    BH_ASSIGN(source.sandbox, client::SandboxOption(option));
    BH_ASSIGN(const topologies::Topology topology, topologies::Read(source, {}));
    return topology.agents.front().providers;
  }
  topologies::Problems unused;
  const auto configured = topologies::Value(config.document.get(), "", unused).Find("sandboxes");
  std::vector<topologies::ProviderChoice> choices;
  for (const std::string_view kind : topologies::kSandboxNames) {
    if (configured.Has(kind)) choices.push_back({std::string(kind)});
  }
  return choices;
}

// Asks the provider for a list of boxes, with this process's keys. No box is made.
Result<void> TryKind(const topologies::ProviderChoice& choice, const Config& config) {
  constexpr Duration kListTimeout = std::chrono::seconds(30);
  providers::Catalog catalog(config);
  topologies::Problems problems;
  BH_ASSIGN(const topologies::Source source, topologies::SourceAt("/", ""));
  catalog.Consult(choice, topologies::Value(nullptr, "", problems), source);
  if (!problems.empty()) {
    const std::string message = problems.ToError("").message;
    return Error{Code::kInvalid, message.substr(message.find(' ') + 1)};  // It has no position.
  }
  const providers::Provider& provider = catalog.providers().at(choice.key());
  BH_ASSIGN(providers::ProviderProgram program,
            providers::ProviderProgram::Start(providers::ProviderInvocation::Of(
                provider, catalog.programs(), providers::OwnVariables(provider.env),
                providers::kNoOwner, "list")));
  const Result<std::string> listed = program.Await(kListTimeout);
  if (listed) return {};
  return providers::WithoutKeys(listed.error(), providers::OwnVariables(provider.env));
}

using Part = DoctorCheck::Part;

enum class CheckStatus { kOk, kFailed, kSkipped };
BH_ENUM_NAMES(CheckStatus, "ok", "failed", "skipped")

struct CheckResult {
  std::string name;
  CheckStatus status = CheckStatus::kOk;
  bool required = false;
  std::string detail;  // Printable, and one line.

  BH_FIELDS(name, status, required, detail)
};

struct Diagnosis {
  bool ok = true;  // The default sandbox is fit for use.
  std::vector<CheckResult> checks;
  std::vector<CheckResult> kinds;  // The kinds of sandbox that providers serve.

  BH_FIELDS(ok, checks, kinds)
};

// Runs a check, and returns the claim that it has shown to hold.
Result<std::string> RunCheck(const DoctorCheck& check, ScratchBroker& broker) {
  if (check.run_for_claim != nullptr) return check.run_for_claim(broker);
  BH_TRY(check.run(broker));
  return std::string(check.claim);
}

// Fails only when it is interrupted.
Result<CheckResult> Examine(const DoctorCheck& check, ScratchBroker& broker, bool has_sandbox) {
  CheckResult outcome{.name = std::string(check.name),
                      .required = check.part == Part::kSandbox || check.part == Part::kIsolation};
  if (!has_sandbox && check.part != Part::kIndependent) {
    outcome.status = CheckStatus::kSkipped;
    outcome.detail = "it needs bubblewrap to work";
  } else if (const Result<std::string> result = RunCheck(check, broker)) {
    outcome.detail = *result;
  } else {
    if (result.error().code == Code::kCancelled) return result.error();
    outcome.status = CheckStatus::kFailed;
    outcome.detail = Printable(Join(SplitSkippingEmpty(result.error().message, '\n'), " "));
  }
  return outcome;
}

std::string Line(const CheckResult& outcome) {
  Tone tone = outcome.status == CheckStatus::kOk ? Tone::kGood : Tone::kFaint;
  if (outcome.status == CheckStatus::kFailed) tone = outcome.required ? Tone::kBad : Tone::kWarning;
  const std::string status = Format("{:<8}", NameOf(outcome.status));
  return Format("{} {:<13} {}", Style::For(STDOUT_FILENO).Paint(tone, status), outcome.name,
                outcome.detail);
}

Result<void> ExamineHost(bool json, Diagnosis& report) {
  BH_ASSIGN(const std::unique_ptr<ScratchBroker> broker, ScratchBroker::Open());
  bool has_sandbox = true;
  for (const DoctorCheck& check : DoctorChecks()) {
    BH_ASSIGN(CheckResult outcome, Examine(check, *broker, has_sandbox));
    if (outcome.status != CheckStatus::kOk && outcome.required) report.ok = false;
    if (check.part == Part::kSandbox) has_sandbox = report.ok;
    if (!json) BH_TRY(PrintLine(Line(outcome)));
    report.checks.push_back(std::move(outcome));
  }
  return {};
}

Result<int> Doctor(const Arguments& arguments) {
  const bool json = arguments.Has("--json");
  BH_ASSIGN(const Config config, LoadConfig());
  BH_ASSIGN(const auto kinds, KindsToTry(arguments.Find("--sandbox"), config));
  const bool only_kinds = arguments.Has("--sandbox") && !kinds.empty();
  Diagnosis report;
  if (!only_kinds) BH_TRY(ExamineHost(json, report));
  for (const topologies::ProviderChoice& choice : kinds) {
    const Result<void> tried = TryKind(choice, config);
    report.kinds.push_back({choice.kind, tried ? CheckStatus::kOk : CheckStatus::kFailed,
                            only_kinds, tried ? "its provider answers" : tried.error().message});
    if (!tried && only_kinds) report.ok = false;
    if (!json) BH_TRY(PrintLine(Line(report.kinds.back())));
  }
  if (json) BH_TRY(PrintLine(ToJson(report)));
  if (!only_kinds && !report.ok) {
    Note("the default sandbox cannot be used until what failed above is fixed");
  } else if (!only_kinds && !json) {
    Note("other kinds of sandbox are tried by name, as in `bulkhead doctor --sandbox docker,e2b`");
  }
  return report.ok ? 0 : 1;
}

}  // namespace

Command DoctorCommand() {
  return {.name = "doctor",
          .summary = "Try each isolation feature for real, and say how to fix what fails",
          .details =
              "It runs tiny agents under a broker of its own, and leaves nothing behind. It exits "
              "with 1 only if the default sandbox cannot be used. It also asks each provider that "
              "the config file has options for whether it can be reached.",
          .example = "bulkhead doctor\nbulkhead doctor --sandbox docker,e2b --json",
          .parameters = {Parameter::Option("--sandbox", "KINDS",
                                           "Try only these providers, which must work"),
                         Parameter::Flag("--json", "Print one JSON object")},
          .run = Doctor};
}

}  // namespace bulkhead::cli
