#include "bench/measures.h"

#include <algorithm>
#include <cmath>

namespace bulkhead::bench {

std::string Payload(uint64_t number) {
  std::string bytes(kPayloadSize, '\0');
  for (char& byte : bytes) {
    number = number * 6364136223846793005U + 1442695040888963407U;  // Knuth's MMIX generator.
    byte = static_cast<char>(number >> 56);
  }
  return bytes;
}

void Latencies::Add(const Latencies& more) {
  nanoseconds_.insert(nanoseconds_.end(), more.nanoseconds_.begin(), more.nanoseconds_.end());
}

double Latencies::Percentile(double percent) const {
  BH_CHECK(!nanoseconds_.empty());
  std::vector<int64_t> order = nanoseconds_;
  const double rank = std::ceil(percent * static_cast<double>(order.size()) / 100);
  const auto chosen = order.begin() + std::max<int64_t>(std::llround(rank), 1) - 1;
  std::nth_element(order.begin(), chosen, order.end());
  return static_cast<double>(*chosen) / 1000;
}

double Rounded(double value) { return std::round(value * 100) / 100; }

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
