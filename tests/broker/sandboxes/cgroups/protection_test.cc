#include <gmock/gmock.h>

#include "base/units.h"
#include "broker/sandboxes/cgroups/host_guards.h"
#include "broker/sandboxes/cgroups/pool.h"

namespace bulkhead::cgroups {
namespace {

TEST(Capacity, LeavesTheHostAnEighthWithinBounds) {
  const Capacity laptop{16 * kGiB, 32'768};
  EXPECT_EQ(laptop.shared_memory(), 14 * kGiB);
  EXPECT_EQ(laptop.shared_processes(), 28'672);
  EXPECT_EQ(laptop.processes_of_a_life(), 7168);

  const Capacity server{1024 * kGiB, 4'000'000};
  EXPECT_EQ(server.shared_memory(), 1020 * kGiB);
  EXPECT_EQ(server.processes_of_a_life(), 16'384);

  const Capacity container{200 * kMiB, 100};
  EXPECT_EQ(container.shared_memory(), 100 * kMiB);
  EXPECT_EQ(container.shared_processes(), 50);
  EXPECT_EQ(container.processes_of_a_life(), 25);
}

TEST(FindFillers, NamesThoseThatGrewMostAndNobodyForTheHostsWriting) {
  EXPECT_THAT(FindFillers({10, 900, 0, 90}, 1000), testing::ElementsAre(1));
  EXPECT_THAT(FindFillers({330, 10, 300, 360}, 1000), testing::ElementsAre(0, 2, 3));
  EXPECT_THAT(FindFillers({10, 100}, 1000), testing::IsEmpty());
  EXPECT_THAT(FindFillers({0, 0}, 0), testing::IsEmpty());
}

}  // namespace
}  // namespace bulkhead::cgroups
