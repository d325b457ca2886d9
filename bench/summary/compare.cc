// Reports have no schema here: a key's ending says what kind of figure it is.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kDeepestReport = 8;
constexpr std::array<std::string_view, 12> kSettings{
    "durability", "body_bytes", "sandbox",        "core",   "rate",       "after",
    "batch",      "cpu",        "artifact_bytes", "idle_s", "duration_s", "cores"};

bool IsRatio(std::string_view key) { return key.ends_with("ratio") || key == "speedup"; }
bool MoreIsBetter(std::string_view key) { return key.ends_with("_per_s") || key == "speedup"; }

bool IsFigure(std::string_view key) {
  if (key.starts_with("baseline")) return false;
  return IsRatio(key) || key == "ms" || key == "kib_each" || key.ends_with("_us") ||
         key.ends_with("_ms") || key.ends_with("_s") || key.ends_with("_mib");
}

struct FigureChange {
  std::string name;
  double before = 0;
  double after = 0;
  std::string verdict;  // regression, improvement, or empty.

  BH_FIELDS(name, before, after, verdict)
};

struct ReportComparison {
  std::string ToString() const {
    size_t width = 0;
    for (const FigureChange& change : changes) width = std::max(width, change.name.size());
    std::string text = Format("{:{}}{:>12}{:>12}{:>8}\n", "", width, "before", "after", "change");
    for (const FigureChange& row : changes) {
      text += Format("{:{}}{:12.2f}{:12.2f}{:>8}{}{}\n", row.name, width, row.before, row.after,
                     row.before > 0 ? Format("{:+.0f}%", 100 * (row.after / row.before - 1)) : "",
                     row.verdict.empty() ? "" : "  ", row.verdict);
    }
    for (const std::string& difference : differences) text += "\n" + difference;
    return text + Format("\nRegressions beyond {}%: {}", tolerance_percent, regressions);
  }

  uint64_t tolerance_percent = 0;
  uint64_t regressions = 0;
  std::vector<FigureChange> changes;
  std::vector<std::string> differences;  // In how the two were run.

  BH_FIELDS(tolerance_percent, regressions, changes, differences)
};

// Null if there is none.
const Json& Member(const Json& object, const std::string& key) {
  static const Json kNone;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNone;
}

std::string RowName(const Json& row) {
  const Json& name = Member(row, "name");
  if (name.is_string()) return name.get<std::string>();
  return row.contains("sandboxes") ? Member(row, "sandboxes").dump() + " sandboxes" : "";
}

class Comparer {
 public:
  Comparer(ReportComparison& result, bool same_hardware)
      : result_(result), same_hardware_(same_hardware) {}

  // Both are objects, or else there is nothing to compare.
  void Objects(const std::string& path, const Json& before, const Json& after) {
    if (!before.is_object() || Member(before, "peer") == true) return;
    if (!after.is_object()) return Differ(path + "is only in the first");
    for (const std::string_view setting : kSettings) {
      const Json& was = Member(before, std::string(setting));
      const Json& is = Member(after, std::string(setting));
      if (was != is) Differ(Format("{} was {}, and is {}", setting, was.dump(), is.dump()));
    }
    for (const auto& [key, value] : before.items()) {
      const Json& other = Member(after, key);
      if (value.is_array() && key != "absent") Rows(path, value, other);
      Objects(path, value, other);
      if (value.is_number() && other.is_number() && IsFigure(key) &&
          std::ranges::count(kSettings, key) == 0) {
        Figure(path, key, before, after);
      }
    }
  }

 private:
  void Rows(const std::string& path, const Json& before, const Json& after) {
    for (const Json& row : before) {
      const std::string name = RowName(row);
      if (name.empty()) continue;
      const auto match = std::find_if(after.begin(), after.end(),
                                      [&](const Json& other) { return RowName(other) == name; });
      Objects(path + Printable(name) + ": ", row, match != after.end() ? *match : Json());
    }
  }

  // The least and the greatest over the repeats.
  static std::pair<double, double> RangeIn(const Json& row, const std::string& key) {
    const Json& range = Member(row, key + "_range");
    if (range.is_array() && range.size() == 2 && range[0].is_number() && range[1].is_number()) {
      return {range[0].get<double>(), range[1].get<double>()};
    }
    return {Member(row, key).get<double>(), Member(row, key).get<double>()};
  }

  void Figure(const std::string& path, const std::string& key, const Json& before,
              const Json& after) {
    FigureChange change{path + Printable(key), Member(before, key).get<double>(),
                        Member(after, key).get<double>()};
    const auto [was_least, was_most] = RangeIn(before, key);
    const auto [is_least, is_most] = RangeIn(after, key);
    const double limit = 1 + static_cast<double>(result_.tolerance_percent) / 100;
    const bool rose = change.after > change.before * limit && is_least > was_most;
    const bool fell = change.before > change.after * limit && is_most < was_least;
    // One sample makes a maximum, so it is shown and never judged.
    const bool judged = (same_hardware_ || IsRatio(key)) && !key.starts_with("max");
    if (judged && change.before > 0 && (rose || fell)) {
      const bool better = rose == MoreIsBetter(key);
      change.verdict = better ? "improvement" : "regression";
      if (!better) ++result_.regressions;
    }
    result_.changes.push_back(std::move(change));
  }

  void Differ(std::string difference) {
    if (std::ranges::count(result_.differences, difference) == 0) {
      result_.differences.push_back(std::move(difference));
    }
  }

  ReportComparison& result_;
  const bool same_hardware_;
};

Result<Json> ReadReport(const std::string& path) {
  const Result<std::string> text = ReadFile(path, 16 * kMiB);
  if (!text) return Error{Code::kInvalid, text.error().message};
  const auto shallow = [](int depth, Json::parse_event_t, Json&) {
    return depth <= kDeepestReport;
  };
  Json report = Json::parse(*text, shallow, /*allow_exceptions=*/false);
  if (report.is_object() && report.contains("machine")) return report;
  return Fail(Code::kInvalid, "{} is not a report; make one with `bulkhead-bench --json`", path);
}

Result<int> Compare(const cli::Arguments& arguments) {
  BH_ASSIGN(const std::optional<uint64_t> tolerance, arguments.FindNumber("--tolerance"));
  BH_ASSIGN(const Json before, ReadReport(arguments.Text("BEFORE")));
  BH_ASSIGN(const Json after, ReadReport(arguments.Text("AFTER")));
  const auto same = [&](const std::string& key) {
    return Member(Member(before, "machine"), key) == Member(Member(after, "machine"), key);
  };
  ReportComparison result{.tolerance_percent = tolerance.value_or(25)};
  Comparer(result, same("cpu") && same("cores")).Objects("", before, after);
  if (result.changes.empty()) {
    return Error{Code::kInvalid, "they have no figure in common; give two reports of one command"};
  }
  BH_TRY(cli::PrintLine(arguments.Has("--json") ? cli::ToJson(result) : result.ToString()));
  return result.regressions == 0 ? 0 : 1;
}

}  // namespace

cli::Command CompareCommand() {
  using cli::Parameter;
  return {.name = "compare",
          .summary = "Shows what changed between two --json reports; exits with 1 on a regression",
          .details =
              "A figure of Bulkhead's has regressed if it is worse by more than the tolerance, and "
              "its ranges over the repeats do not overlap. Between different processors, only "
              "ratios are judged.",
          .example = "bulkhead-bench compare before.json after.json",
          .parameters = {Parameter::Positional("BEFORE", "A report"),
                         Parameter::Positional("AFTER", "A later one of the same command"),
                         Parameter::Option("--tolerance", "PERCENT", "Of change (25)"),
                         JsonParameter()},
          .run = Compare};
}

}  // namespace bulkhead::bench
