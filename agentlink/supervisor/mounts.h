#pragma once

// The mounts that the warden makes in a namespace of its own, for bubblewrap to bind.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "protocol/wire/fields.h"

namespace bulkhead::supervisor {

// The folder that holds the staged mounts.
inline constexpr const char* kStage = "/run";

struct SandboxUser {
  uint32_t uid = 0;
  uint32_t gid = 0;

  BH_FIELDS(uid, gid)
};

enum class MountShape { kFolder, kFile, kSymlink };
BH_ENUM_NAMES(MountShape, "folder", "file", "symlink")

// Something that must be in a tree, with no symlink on its way. What is missing is created.
struct MountPoint {
  std::string path;  // Relative to the tree, without "..".
  MountShape shape = MountShape::kFolder;
  std::string content;    // Of a file that is created, or a symlink's target.
  bool displaces = true;  // What is in its way is removed. Otherwise that is an error.

  BH_FIELDS(path, shape, content, displaces)
};

// An overlay whose layers are, from the top down: the staged folder, `layers`, `scaffold` and
// `base`.
struct Overlay {
  std::string work;  // The kernel's work folder, on the same file system as the staged folder.
  std::vector<std::string> layers;
  std::vector<MountPoint> scaffold;
  std::optional<std::string> base;
  bool passing = false;  // Nothing written to it need survive the machine, so it is never synced.

  BH_FIELDS(work, layers, scaffold, base, passing)
};

// A host path, or else a new tmpfs, to be mounted where the sandbox's user can reach it.
struct Staged {
  std::string at;  // In kStage.
  std::optional<std::string> from;
  uint64_t tmpfs_size = 0;
  std::optional<Overlay> overlay;  // Goes beneath `from`.
  // These are made after the mount. They are bubblewrap's mount points in a tree that an agent or
  // an image has shaped: before 0.12, bubblewrap would follow a symlink there out to the host.
  std::vector<MountPoint> places;

  BH_FIELDS(at, from, tmpfs_size, overlay, places)
};

// Enters a new mount namespace, and makes the mounts. What it creates is given to `owner`, if any.
Result<void> Stage(const std::vector<Staged>& mounts, const std::optional<SandboxUser>& owner);

}  // namespace bulkhead::supervisor
