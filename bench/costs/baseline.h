#pragma once

// Times a piece of work against a baseline, which is the least that the work could cost.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/cli/command.h"
#include "bench/machine.h"
#include "bench/measures.h"

namespace bulkhead::bench {

using Trial = std::function<Result<Clock::duration>()>;

// Runs the trials in turn, `count` times after a tenth as many to warm up. Gives each one's times.
Result<std::vector<Latencies>> Alternate(uint64_t count, const std::vector<Trial>& trials);

// Times a program from its spawn to its end, which must be a success.
Result<Clock::duration> TimeProgram(const std::vector<std::string>& argv);

// The median times of the work and of its baseline.
struct BaselineTimes {
  static BaselineTimes Of(std::string name, const Latencies& times, std::string baseline,
                          const Latencies& baseline_times);

  std::string name;
  double ms = 0;
  std::string baseline;
  double baseline_ms = 0;
  double ratio = 0;

  BH_FIELDS(name, ms, baseline, baseline_ms, ratio)
};

struct BaselineReport {
  // Reads --count, and pins to one core unless there is --free.
  static Result<BaselineReport> Begin(const cli::Arguments& arguments, uint64_t usual_count);
  std::string ToString() const;

  std::string durability;
  uint64_t count = 0;
  std::optional<uint32_t> core;
  std::vector<BaselineTimes> results;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(durability, count, core, results, machine)
};

// Returns a command's `own` parameters, followed by those that Begin reads and --json.
std::vector<cli::Parameter> BaselineParameters(std::string_view count_help,
                                               std::vector<cli::Parameter> own = {});

}  // namespace bulkhead::bench
