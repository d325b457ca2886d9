#include "bench/costs/baseline.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "base/format.h"
#include "base/spawn.h"
#include "bench/options.h"

namespace bulkhead::bench {

Result<std::vector<Latencies>> Alternate(uint64_t count, const std::vector<Trial>& trials) {
  const uint64_t warm_up = count / 10 + 1;
  std::vector<Latencies> times(trials.size());
  for (uint64_t round = 0; round < warm_up + count; ++round) {
    for (size_t i = 0; i < trials.size(); ++i) {
      BH_ASSIGN(const Clock::duration taken, trials[i]());
      if (round >= warm_up) times[i].Add(taken);
    }
  }
  return times;
}

Result<Clock::duration> TimeProgram(const std::vector<std::string>& argv) {
  const std::vector<char*> words = NullTerminated(argv);
  const Clock::time_point start = Clock::now();
  pid_t pid = 0;
  const int number = posix_spawnp(&pid, words[0], nullptr, nullptr, words.data(), environ);
  if (number != 0) return SystemError(number, "cannot run " + argv[0]);
  int status = 0;
  if (waitpid(pid, &status, 0) != pid || status != 0) {
    return Fail(Code::kFailed, "the baseline, {}, failed", argv[0]);
  }
  return Clock::now() - start;
}

BaselineTimes BaselineTimes::Of(std::string name, const Latencies& times, std::string baseline,
                                const Latencies& baseline_times) {
  const double median = times.Percentile(50);
  const double least = baseline_times.Percentile(50);
  return {.name = std::move(name),
          .ms = std::round(median) / 1000,
          .baseline = std::move(baseline),
          .baseline_ms = std::round(least) / 1000,
          .ratio = Rounded(median / least)};
}

Result<BaselineReport> BaselineReport::Begin(const cli::Arguments& arguments,
                                             uint64_t usual_count) {
  BaselineReport report;
  BH_ASSIGN(report.durability, DurabilityOf(arguments));
  BH_ASSIGN(report.count, NumberOf(arguments, "--count", usual_count, 1, 100'000));
  if (!arguments.Has("--free")) {
    BH_ASSIGN(report.core, PinToOneCore());
  }
  return report;
}

std::string BaselineReport::ToString() const {
  std::string text = Format("medians of {}, durability {}, {}\n\n", count, durability,
                            core ? Format("pinned to core {}", *core) : "not pinned");
  text += Format("{:16}{:>11}   {:24}{:>11}{:>8}\n", "", "ms", "baseline", "ms", "ratio");
  for (const BaselineTimes& row : results) {
    text += Format("{:16}{:11.3f}   {:24}{:11.3f}{:8.2f}\n", row.name, row.ms, row.baseline,
                   row.baseline_ms, row.ratio);
  }
  return text;
}

std::vector<cli::Parameter> BaselineParameters(std::string_view count_help,
                                               std::vector<cli::Parameter> own) {
  using cli::Parameter;
  own.insert(own.end(),
             {Parameter::Option("--count", "N", count_help), DurabilityParameter(),
              Parameter::Flag("--free", "Do not pin everything to one core"), JsonParameter()});
  return own;
}

}  // namespace bulkhead::bench
