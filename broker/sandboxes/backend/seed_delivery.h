#pragma once

// How a volume gets an agent's `files`, and gets them again when they have changed. These block.

#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/backend/spec.h"

namespace bulkhead::sandbox {

// A volume that has been worked in gets an update: a folder of this name in its life's kit, which
// also reaches a remote box. In it is a seed of only what has changed, with its SeedSteps.
inline constexpr const char* kSeedUpdate = "update";
inline constexpr const char* kChangedFiles = "files";

struct SeedDelivery {
  std::optional<Seed> seed;            // For the supervisor; nothing if the volume is up to date.
  std::vector<std::string> conflicts;  // See MergePlan.
};

// Before a life starts, while nothing runs on its volume. The seed's stamp waits in the life's
// folder for ConfirmSeed, which a later broker may be the one to call.
Result<SeedDelivery> PrepareSeed(const LifeSpec& spec);

// Once the volume has what the life was to copy, if anything.
void ConfirmSeed(const LifeSpec& spec);

// The conflicts of the volume's updates since this was last called.
std::vector<std::string> TakeConflicts(const Volume& volume);

// Those that the volume's next life would meet. `given` is from GivenLayers.
Result<std::vector<std::string>> PredictConflicts(const Volume& volume, const Seed& seed,
                                                  const fs::path& cache,
                                                  std::vector<fs::path> given);

// The stamp of the seed that the volume last got.
std::optional<std::string> StampOf(const Volume& volume);

// What the volume's `workspace` and template gave it, the uppermost first. One that came back from
// a remote box stands on no layer, so for that it goes by the agent's `root` and `snapshot`.
std::vector<fs::path> GivenLayers(const Volume& volume, const fs::path& cache, const Root& root,
                                  const std::optional<std::string>& snapshot);

}  // namespace bulkhead::sandbox
