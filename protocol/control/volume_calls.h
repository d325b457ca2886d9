#pragma once

// The control API's calls that list and remove a session's volumes.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/wire/calls.h"

namespace bulkhead::control {

enum class VolumeState {
  kInUse,        // A life has it.
  kIdle,         // Its instance's next life will.
  kKept,         // By its agent's `keep`.
  kStopped,      // Its named instance was stopped with unsaved work.
  kUnused,       // A change of topology removed its instance.
  kOldTemplate,  // It is what an agent installed on a template that the agent no longer has.
  kUnknown
};
BH_ENUM_NAMES(VolumeState, "in_use", "idle", "kept", "stopped", "unused", "old_template", "unknown")

struct VolumeInfo {
  std::string name;  // It stands for an agent in `exec` and `diff`.
  VolumeState state = VolumeState::kUnknown;
  std::optional<wire::MessageId> message;  // The last that a kept volume's life received.
  std::optional<uint64_t> size;
  std::optional<std::string> unsaved;  // "new commits and 3 changed files"

  BH_FIELDS(name, state, message, size, unsaved)
};

struct ListVolumes {
  static constexpr wire::Operation kOp{"volumes"};
  struct Answer {
    std::vector<VolumeInfo> volumes;

    BH_FIELDS(volumes)
  };

  BH_FIELDS()
};

// Fails while a sandbox has the volume. An instance whose volume is removed gets a new one.
struct RemoveVolume {
  static constexpr wire::Operation kOp{"volume_rm"};
  struct Answer {
    std::optional<std::string> unsaved;  // What went with it.

    BH_FIELDS(unsaved)
  };

  std::string name;

  BH_FIELDS(name)
};

using VolumeCalls = std::tuple<ListVolumes, RemoveVolume>;

}  // namespace bulkhead::control
