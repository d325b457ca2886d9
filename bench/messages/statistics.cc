#include "bench/messages/statistics.h"

#include <algorithm>
#include <bit>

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

std::string Percentiles::Heading() {
  return Format("{0:>9}{3:7}{1:>9}{3:7}{2:>9}{3:7}", "p50 us", "p99 us", "p99.9 us", "");
}

std::string Percentiles::ToString() const {
  const auto cell = [](double figure, const std::vector<double>& range) {
    return Format("{:9.1f} {:6}", figure, SpreadText(figure, range));
  };
  return cell(p50_us, p50_us_range) + cell(p99_us, p99_us_range) + cell(p999_us, p999_us_range);
}

void PairTimes::Add(size_t repeat, const ClientResult& outcome) {
  if (repeats_.size() <= repeat) repeats_.resize(repeat + 1);
  for (const int64_t nanoseconds : outcome.nanoseconds) {
    all_.Add(nanoseconds);
    repeats_[repeat].Add(nanoseconds);
  }
  cpu_ns_ += outcome.cpu_ns;
}

Percentiles PairTimes::Summary() const {
  const auto figure = [&](double percent) { return Rounded(all_.Microseconds(percent)); };
  const auto range = [&](double percent) {
    std::vector<double> values;
    values.reserve(repeats_.size());
    for (const Histogram& repeat : repeats_) values.push_back(repeat.Microseconds(percent));
    return RangeOf(values);
  };
  return {figure(50), range(50), figure(99), range(99), figure(99.9), range(99.9)};
}

double PairTimes::CpuMicroseconds() const {
  return Rounded(static_cast<double>(cpu_ns_) / 1000 / static_cast<double>(all_.count()));
}

}  // namespace bulkhead::bench
