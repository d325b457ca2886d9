#pragma once

// Histograms of latencies, and the spread of a figure over repeats.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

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

}  // namespace bulkhead::bench
