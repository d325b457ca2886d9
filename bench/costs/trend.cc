#include "bench/costs/trend.h"

#include <algorithm>

#include "base/result.h"

namespace bulkhead::bench {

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
