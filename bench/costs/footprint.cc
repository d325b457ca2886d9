#include "bench/costs/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/result.h"
#include "base/units.h"

namespace bulkhead::bench {
namespace {

// From a line of /proc's such as "name: 12 kB". It is 0 for a thread that has just ended.
uint64_t StatusNumber(const std::filesystem::path& task, std::string_view name) {
  const Result<std::string> status = ReadFile(task / "status", 64 * kKiB);
  const size_t line = status ? status->find(Format("\n{}:", name)) : std::string::npos;
  if (line == std::string::npos) return 0;
  return std::strtoull(status->c_str() + line + name.size() + 2, nullptr, 10);
}

}  // namespace

Result<ProcessFootprint> ProcessFootprint::Of(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    return Fail(Code::kFailed, "process {} has ended", pid);
  }
  const std::filesystem::path process = Format("/proc/{}", pid);
  ProcessFootprint footprint{
      .resident_bytes = StatusNumber(process, "VmRSS") * kKiB,
      .descriptors = NamesIn(process / "fd").size(),
      .cpu_ns = static_cast<uint64_t>(used.tv_sec * 1'000'000'000 + used.tv_nsec)};
  for (const std::string& task : NamesIn(process / "task")) {
    footprint.wake_ups += StatusNumber(process / "task" / task, "voluntary_ctxt_switches");
  }
  return footprint;
}

Trend Trend::Of(std::string name, std::vector<double> samples, double slack) {
  BH_CHECK(samples.size() >= 3);
  Trend trend{.name = std::move(name), .peak = std::ranges::max(samples), .samples = samples};
  const auto count = std::ssize(samples);
  for (int third = 0; third < 3; ++third) {
    const auto begin = samples.begin() + count * third / 3;
    const auto end = samples.begin() + count * (third + 1) / 3;
    std::sort(begin, end);
    trend.thirds.push_back(begin[(end - begin) / 2]);
  }
  trend.flat = trend.thirds[2] - trend.thirds[1] <= std::max(0.05 * trend.thirds[1], slack);
  return trend;
}

}  // namespace bulkhead::bench
