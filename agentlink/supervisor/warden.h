#pragma once

// The warden is the one process of a life that stays outside its sandbox, where the agent cannot
// reach it. It starts the sandbox, kills all of it on SIGTERM or when it ends, and exits only when
// nothing is left. So a broker that knows its pid can adopt or end the life.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/wire/fields.h"

namespace bulkhead::supervisor {

// The descriptors that the warden is started with. It reports failures on stderr.
inline constexpr int kPlanFd = 0;      // A Plan, sent once the warden's pid is on record.
inline constexpr int kListenerFd = 3;  // For the stream link; it is passed on to the supervisor.
// Where the command finds the first of Plan::inputs.
inline constexpr int kFirstInputFd = 4;

// Holds the staged mounts, in the warden's own mount namespace.
inline constexpr const char* kStage = "/run";

// A host path, or else a new tmpfs, to be mounted where the sandbox's user can reach it.
struct Staged {
  std::string at;  // In kStage.
  std::optional<std::string> from;
  uint64_t tmpfs_size = 0;

  BH_FIELDS(at, from, tmpfs_size)
};

struct User {
  uint32_t uid = 0;
  uint32_t gid = 0;

  BH_FIELDS(uid, gid)
};

struct Plan {
  std::vector<Staged> staged;
  std::optional<User> user;         // Whom to become.
  std::vector<std::string> inputs;  // The content of files that the command reads by descriptor.
  std::vector<std::string> argv;    // Run with an empty environment.

  BH_FIELDS(staged, user, inputs, argv)
};

// `agentlink supervise guard`. Returns the exit code.
int Guard();

}  // namespace bulkhead::supervisor
