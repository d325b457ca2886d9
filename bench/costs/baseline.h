#pragma once

// A piece of work against the least that it could cost.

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

// The medians of both.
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

// Those that Begin reads, and --json, after a command's own.
std::vector<cli::Parameter> BaselineParameters(std::string_view count_help,
                                               std::vector<cli::Parameter> own = {});

}  // namespace bulkhead::bench
