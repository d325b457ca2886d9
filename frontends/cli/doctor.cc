#include "frontends/cli/commands.h"

#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/imports/paths.h"
#include "frontends/cli/doctor_checks.h"
#include "frontends/cli/doctor_kinds.h"
#include "frontends/cli/style.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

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
  std::vector<CheckResult> kinds;  // That providers serve.

  BH_FIELDS(ok, checks, kinds)
};

// Returns what holds.
Result<std::string> RunCheck(const DoctorCheck& check, ScratchBroker& clinic) {
  if (check.tell != nullptr) return check.tell(clinic);
  BH_TRY(check.run(clinic));
  return std::string(check.claim);
}

// Fails only when it is interrupted.
Result<CheckResult> Examine(const DoctorCheck& check, ScratchBroker& clinic, bool has_sandbox) {
  CheckResult finding{.name = std::string(check.name),
                      .required = check.part == Part::kSandbox || check.part == Part::kIsolation};
  if (!has_sandbox && check.part != Part::kApart) {
    finding.status = CheckStatus::kSkipped;
    finding.detail = "it needs bubblewrap to work";
  } else if (const Result<std::string> result = RunCheck(check, clinic)) {
    finding.detail = *result;
  } else {
    if (result.error().code == Code::kCancelled) return result.error();
    finding.status = CheckStatus::kFailed;
    finding.detail = Printable(Join(imports::Split(result.error().message, '\n'), " "));
  }
  return finding;
}

std::string Line(const CheckResult& finding) {
  Tone tone = finding.status == CheckStatus::kOk ? Tone::kGood : Tone::kFaint;
  if (finding.status == CheckStatus::kFailed) tone = finding.required ? Tone::kBad : Tone::kWarning;
  const std::string status = Format("{:<8}", NameOf(finding.status));
  return Format("{} {:<13} {}", Style::For(STDOUT_FILENO).Paint(tone, status), finding.name,
                finding.detail);
}

Result<void> ExamineHost(bool json, Diagnosis& report) {
  BH_ASSIGN(const std::unique_ptr<ScratchBroker> clinic, ScratchBroker::Open());
  bool has_sandbox = true;
  for (const DoctorCheck& check : DoctorChecks()) {
    BH_ASSIGN(CheckResult finding, Examine(check, *clinic, has_sandbox));
    if (finding.status != CheckStatus::kOk && finding.required) report.ok = false;
    if (check.part == Part::kSandbox) has_sandbox = report.ok;
    if (!json) BH_TRY(PrintLine(Line(finding)));
    report.checks.push_back(std::move(finding));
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
