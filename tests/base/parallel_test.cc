#include "base/parallel.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/resource.h>

#include <thread>

namespace bulkhead::artifact {
namespace {

// It runs on the threads of the library's users.
TEST(BulkWork, KeepsTheThreadsNicenessAndPolicy) {
  constexpr int kNicest = 19;
  for (const int policy : {SCHED_OTHER, SCHED_BATCH}) {
    const std::jthread thread([&] {
      const sched_param none{};
      ASSERT_EQ(sched_setscheduler(0, policy, &none), 0);
      ASSERT_EQ(setpriority(PRIO_PROCESS, 0, kNicest), 0);
      const auto scheduling = [] {
        return std::pair(sched_getscheduler(0), getpriority(PRIO_PROCESS, 0));
      };
      {
        const BulkWork bulk;
        EXPECT_EQ(scheduling(), std::pair(policy, kNicest));
      }
      EXPECT_EQ(scheduling(), std::pair(policy, kNicest));
    });
  }
}

}  // namespace
}  // namespace bulkhead::artifact
