#pragma once

// The round-trip times of one asker and its echo, over all repeats.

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

class PairTimes {
 public:
  void Add(size_t repeat, const ClientResult& outcome);

  const Histogram& all() const { return all_; }
  Percentiles Summary() const;
  // The CPU time of one round trip.
  double CpuMicroseconds() const;

 private:
  Histogram all_;
  std::vector<Histogram> repeats_;
  int64_t cpu_ns_ = 0;
};

}  // namespace bulkhead::bench
