#pragma once

// What every benchmark sends, and how it sums up times and trends.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/wire/fields.h"

namespace bulkhead::bench {

// This clock reads the same in every sandbox on the machine.
using Clock = std::chrono::steady_clock;

inline constexpr size_t kPayloadSize = 128;

// Bytes that differ for each number, and do not compress.
std::string Payload(uint64_t number);

class Latencies {
 public:
  Latencies() = default;
  explicit Latencies(std::vector<int64_t> nanoseconds) : nanoseconds_(std::move(nanoseconds)) {}

  void Add(std::chrono::nanoseconds latency) { nanoseconds_.push_back(latency.count()); }
  void Add(const Latencies& more);

  const std::vector<int64_t>& nanoseconds() const { return nanoseconds_; }

  // The least latency that so many percent do not exceed, in microseconds. There must be one.
  double Percentile(double percent) const;

 private:
  std::vector<int64_t> nanoseconds_;
};

// To two decimals, for reports.
double Rounded(double value);
inline double Seconds(Clock::duration time) {
  return Rounded(std::chrono::duration<double>(time).count());
}

// Whether something that was sampled at even intervals keeps growing. Caches may fill in the first
// third, and logs rise and fall, so it compares the medians of the other two.
struct Trend {
  // There must be three samples. It is flat if it grew by no more than 5%, or than `slack`.
  static Trend Of(std::string name, std::vector<double> samples, double slack);

  std::string name;
  std::vector<double> thirds;  // The median of each third of the samples.
  double peak = 0;
  bool flat = false;
  std::vector<double> samples;

  BH_FIELDS(name, thirds, peak, flat, samples)
};

}  // namespace bulkhead::bench
