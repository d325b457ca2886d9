#pragma once

#include <random>

namespace bulkhead::simulation {

// The one source of chance. It uses no distribution of the library's, whose results may differ
// between compilers.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t bound) { return engine_() % bound; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  template <class Items>
  auto& Pick(Items& items) {
    return *std::next(std::begin(items), Below(std::size(items)));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace bulkhead::simulation
