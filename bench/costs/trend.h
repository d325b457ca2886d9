#pragma once

#include <string>
#include <vector>

#include "protocol/wire/fields.h"

namespace bulkhead::bench {

// Whether something that was sampled at even intervals keeps growing. Caches may fill in the first
// third, and logs rise and fall, so it compares the medians of the other two.
struct Trend {
  // There must be three samples. It is flat if it grew by no more than 5%, or than `slack`.
  static Trend Of(std::string name, std::vector<double> samples, double slack);

  std::string name;
  std::vector<double> thirds;  // The median of each.
  double peak = 0;
  bool flat = false;
  std::vector<double> samples;

  BH_FIELDS(name, thirds, peak, flat, samples)
};

}  // namespace bulkhead::bench
