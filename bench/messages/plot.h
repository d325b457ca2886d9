#pragma once

// Draws latency by percentile, as in docs/latency.svg.

#include <string>
#include <string_view>
#include <vector>

#include "bench/messages/statistics.h"

namespace bulkhead::bench {

struct Curve {
  std::string name;
  bool dashed = false;
  const Histogram* latencies = nullptr;
};

// An SVG of latency by percentile, both on logarithmic scales. There must be a curve.
std::string PlotLatencies(std::string_view title, std::string_view subtitle,
                          const std::vector<Curve>& curves);

}  // namespace bulkhead::bench
