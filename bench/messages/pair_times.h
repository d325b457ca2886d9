#pragma once

#include <string>
#include <vector>

#include "bench/messages/contender.h"
#include "bench/messages/statistics.h"

namespace bulkhead::bench {

// Percentiles of all the repeats together, each with its range from one repeat to another.
struct Percentiles {
  static std::string Heading();
  std::string ToString() const;

  double p50_us = 0;
  std::vector<double> p50_us_range;
  double p99_us = 0;
  std::vector<double> p99_us_range;
  double p999_us = 0;
  std::vector<double> p999_us_range;
};

// The times of one pair of asker and echo.
class PairTimes {
 public:
  void Add(size_t repeat, const ClientResult& outcome);

  const Histogram& all() const { return all_; }
  Percentiles Summary() const;
  // For each round trip.
  double CpuMicroseconds() const;

 private:
  Histogram all_;
  std::vector<Histogram> repeats_;
  int64_t cpu_ns_ = 0;
};

}  // namespace bulkhead::bench
