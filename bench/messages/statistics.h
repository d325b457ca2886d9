#pragma once

// Histograms of latencies, and the spread of a figure over repeats.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "bench/messages/timed_loops.h"

namespace bulkhead::bench {

// An HDR (high dynamic range) histogram: each power of two has 1024 buckets, so any value is kept
// to three significant digits in memory that does not grow with the count.
class Histogram {
 public:
  void Add(int64_t nanoseconds);

  uint64_t count() const { return count_; }
  // The least latency that so many percent do not exceed, rounded up to its bucket's end.
  double Microseconds(double percent) const;

 private:
  std::map<uint64_t, uint64_t> buckets_;  // By the greatest value of each.
  uint64_t count_ = 0;
};

// The least and the greatest, to two decimals.
std::vector<double> RangeOf(const std::vector<double>& values);
double MedianOf(std::vector<double> values);
// Half of a range as a share of a figure: "±4%".
std::string SpreadText(double figure, const std::vector<double>& range);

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

// The round-trip times of one asker and its echo, over all repeats.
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
