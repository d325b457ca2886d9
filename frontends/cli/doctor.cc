// The command `doctor`, which runs the checks of doctor_checks.cc and tries the providers.

#include <unistd.h>

#include <optional>
#include <string>
#include <vector>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/home/config.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/doctor_checks.h"
#include "frontends/library/inputs.h"
#include "protocol/wire/json.h"
#include "topologies/model.h"

namespace bulkhead::cli {
namespace {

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
