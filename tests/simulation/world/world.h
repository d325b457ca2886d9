#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace bulkhead::simulation {

// Ways to break the shell around the core on purpose, to show that the model notices.
enum class Sabotage {
  kNone,
  kAnswerBeforeSync,
  kResendUnderANewName,
  kReuseEpochs,
  kKeepHoldsOfDeadClients,
  kDropHoldsOfLiveClients,
  kPretendToFreeze,
  kHideHostFaults,
  kNeverLeaveVisits,
  kOverlookFolders,
};

struct Run {
  std::optional<std::string> violation;    // With the topology and the seed.
  std::map<std::string, uint64_t> counts;  // Of each kind of event and fault.
};

// Runs the real core through all that the seed picks: a topology, traffic and faults. Then the
// faults stop, and everything must drain.
Run Simulate(uint64_t seed, Sabotage sabotage = Sabotage::kNone);

}  // namespace bulkhead::simulation
