#include "bench/messages/pair_times.h"

#include "base/format.h"

namespace bulkhead::bench {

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
