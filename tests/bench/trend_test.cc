#include "bench/measures.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace bulkhead::bench {
namespace {

TEST(Trend, IsFlatOnceCachesHaveFilledWhateverOneSpikeDoes) {
  const Trend trend = Trend::Of("memory", {10, 40, 80, 100, 90, 101, 102, 300, 91}, 1);
  EXPECT_THAT(trend.thirds, testing::ElementsAre(40, 100, 102));
  EXPECT_EQ(trend.peak, 300);
  EXPECT_TRUE(trend.flat);
}

TEST(Trend, SeesASteadyLeak) {
  EXPECT_FALSE(Trend::Of("descriptors", {30, 31, 32, 33, 34, 35, 36, 37, 38}, 2).flat);
}

}  // namespace
}  // namespace bulkhead::bench
