#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/simulation/world/knots.h"
#include "tests/simulation/world/world.h"

namespace bulkhead::simulation {
namespace {

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

// To repeat one failure: BULKHEAD_SEED=N BULKHEAD_SEEDS=1 build/tests/simulation_test
TEST(Simulation, KeepsEveryPromise) {
  const uint64_t first = FromEnvironment("BULKHEAD_SEED", 0);
  const uint64_t seeds = FromEnvironment("BULKHEAD_SEEDS", 4000);
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    const simulation::Run run = Simulate(seed);
    ASSERT_FALSE(run.violation) << *run.violation;
  }
}

// The counts of the first 150 seeds, added up.
std::map<std::string, uint64_t> CountWhatIsReached() {
  static const std::map<std::string, uint64_t> counts = [] {
    std::map<std::string, uint64_t> sums;
    for (uint64_t seed = 0; seed < 150; ++seed) {
      for (const auto& [kind, count] : Simulate(seed).counts) sums[kind] += count;
    }
    return sums;
  }();
  return counts;
}

TEST(Simulation, ReachesEveryKindOfEventAndFault) {
  std::map<std::string, uint64_t> counts = CountWhatIsReached();
  for (const char* kind : {"sent", "delivered", "returned", "acked", "replied", "dead", "cancelled",
                           "lock", "board", "ended", "client killed", "broker killed", "power lost",
                           "sync failed", "down", "logout", "shortage", "restart"}) {
    EXPECT_GT(counts[kind], 50) << kind;
  }
}

TEST(Simulation, ReachesEveryPathOfALife) {
  std::map<std::string, uint64_t> counts = CountWhatIsReached();
  for (const char* path :
       {"failed to start", "came after its kill", "adopted", "adopted before it ran",
        "reboot noticed", "attempt spared", "fallback", "leftover box destroyed",
        "ended while the store was closed", "visit entered", "agent entered",
        "frozen for being idle", "freeze failed", "snapshot taken", "snapshot refused"}) {
    EXPECT_GT(counts[path], 10) << path;
    RecordProperty(path, std::to_string(counts[path]));
  }
}

TEST(Simulation, FindsEveryDeadlockAndNoFalseOne) {
  const uint64_t first = FromEnvironment("BULKHEAD_SEED", 0);
  const uint64_t seeds = FromEnvironment("BULKHEAD_SEEDS", 300);
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    const simulation::Run run = SimulateKnots(seed);
    ASSERT_FALSE(run.violation) << *run.violation;
  }
}

TEST(Simulation, ReachesADeadlockInEveryKindOfWait) {
  std::map<std::string, uint64_t> counts;
  for (uint64_t seed = 0; seed < 50; ++seed) {
    for (const auto& [kind, count] : SimulateKnots(seed).counts) counts[kind] += count;
  }
  for (const char* kind : {"deadlock in ask", "deadlock in wait", "deadlock in lock"}) {
    EXPECT_GT(counts[kind], 5) << kind;
  }
}

TEST(Simulation, NoticesAMissedDeadlockAndAFalseOne) {
  for (const auto& [pretence, words] : {std::pair(Pretence::kNeverSaySerial, "was missed"),
                                        std::pair(Pretence::kGoOnWhileWaiting, "was none")}) {
    bool is_noticed = false;
    for (uint64_t seed = 0; seed < 50 && !is_noticed; ++seed) {
      is_noticed =
          SimulateKnots(seed, pretence).violation.value_or("").find(words) != std::string::npos;
    }
    EXPECT_TRUE(is_noticed) << words;
  }
}

class Sabotaged : public testing::TestWithParam<Sabotage> {};

TEST_P(Sabotaged, IsNoticed) {
  uint64_t seed = 0;
  while (seed < 200 && !Simulate(seed, GetParam()).violation) ++seed;
  EXPECT_LT(seed, 200);
}

INSTANTIATE_TEST_SUITE_P(Simulation, Sabotaged,
                         testing::Values(Sabotage::kAnswerBeforeSync,
                                         Sabotage::kResendUnderANewName, Sabotage::kReuseEpochs,
                                         Sabotage::kKeepHoldsOfDeadClients,
                                         Sabotage::kDropHoldsOfLiveClients,
                                         Sabotage::kPretendToFreeze, Sabotage::kHideHostFaults,
                                         Sabotage::kNeverLeaveVisits, Sabotage::kOverlookFolders));

}  // namespace
}  // namespace bulkhead::simulation
