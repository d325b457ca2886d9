#include "bench/messages/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/format.h"
#include "bench/measures.h"

namespace bulkhead::bench {

void Histogram::Add(int64_t nanoseconds) {
  constexpr int kExactBits = 11;
  const auto value = static_cast<uint64_t>(std::max<int64_t>(nanoseconds, 0));
  const uint64_t inexact_bits = (std::bit_ceil(value + 1) - 1) >> kExactBits;
  ++buckets_[value | inexact_bits];
  ++count_;
}

double Histogram::Microseconds(double percent) const {
  // The margin keeps 99.9% of 1000 from being rounded up to all of them.
  const double rank = percent * static_cast<double>(count_) / 100 - 1e-6;
  uint64_t seen = 0;
  for (const auto& [greatest, count] : buckets_) {
    seen += count;
    if (static_cast<double>(seen) >= rank) return static_cast<double>(greatest) / 1000;
  }
  return 0;
}

std::vector<double> RangeOf(const std::vector<double>& values) {
  const auto [least, greatest] = std::ranges::minmax(values);
  return {Rounded(least), Rounded(greatest)};
}

double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string SpreadText(double figure, const std::vector<double>& range) {
  return Format("±{:.0f}%", 50 * (range.back() - range.front()) / figure);
}

}  // namespace bulkhead::bench
