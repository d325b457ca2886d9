#pragma once

// How a volume stands on layers. These block.

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/supervisor/mounts.h"
#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/backend/spec.h"

namespace bulkhead::sandbox {

// A writable folder of a volume, and what lies beneath it, if anything.
struct Stack {
  fs::path top;
  std::optional<supervisor::Overlay> overlay;
};

struct Stacks {
  std::optional<Stack> root;  // The plain `host` has none.
  Stack workspace;
  Stack home;
  std::optional<fs::path> given;  // The workspace's uppermost layer from the cache.
};

// Creates what the volume lacks for this life, and records which layers it now needs.
//
// The root and $HOME follow the spec. Each root has a top folder of its own, since what was
// installed on one template would break another. /workspace stays on the layers that it had when
// the agent first changed it, since those changes mean nothing on others.
Result<Stacks> PrepareStacks(const LifeSpec& spec, uid_t uid, gid_t gid);

// For a box that the volume is copied to: prepares the volume, and gives the folders that its
// workspace and its home are made of, the uppermost first.
struct VolumeSources {
  std::vector<fs::path> workspace;
  std::vector<fs::path> home;
};
Result<VolumeSources> PrepareSources(const LifeSpec& spec);

// The names of the layers that a volume needs.
std::vector<std::string> LayersUnder(const Volume& volume);
// The layers of the root that its last life had, the uppermost first.
std::vector<std::string> RootUnder(const Volume& volume);
// The uppermost layer of each root on which the volume has written something, now or earlier.
std::vector<std::string> RootsWithInstalls(const Volume& volume);

// The layers' folders in the cache `layers`, for each part of the volume, the uppermost first.
struct VolumeLayers {
  std::vector<fs::path> workspace;
  std::vector<fs::path> home;
  std::vector<fs::path> root;  // The last is the host's.
};
VolumeLayers VolumeLayersOf(const Volume& volume, const fs::path& layers);

// For a snapshot's volume whose layers have been given new names.
Result<void> RenameLayers(const Volume& volume, const std::function<void(std::string&)>& rename);

}  // namespace bulkhead::sandbox
