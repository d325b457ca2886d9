#include "broker/keeper/keeper.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace bulkhead::client {
namespace {

namespace fs = std::filesystem;

TEST(Keeper, RestartsAtOnceAndThenBacksOffToABound) {
  EXPECT_EQ(RestartDelay(0), Duration::zero());
  EXPECT_EQ(RestartDelay(3), Duration::zero());
  EXPECT_GT(RestartDelay(4), Duration::zero());
  EXPECT_EQ(RestartDelay(5), 2 * RestartDelay(4));
  EXPECT_EQ(RestartDelay(1'000'000), RestartDelay(20));
}

TEST(BoundedLog, KeepsTheNewestTextInTwoFiles) {
  const fs::path folder = fs::path(testing::TempDir()) / ("log-" + RandomHex(8));
  fs::create_directory(folder);
  BoundedLog log(folder / "broker.log", 4);
  for (const char* line : {"1\n", "2\n", "3\n", "4\n", "5\n"}) log.Append(line);
  EXPECT_EQ(*ReadFile(folder / "broker.log.1", 100), "3\n4\n");
  EXPECT_EQ(*ReadFile(folder / "broker.log", 100), "5\n");
  fs::remove_all(folder);
}

}  // namespace
}  // namespace bulkhead::client
