#pragma once

// The warden is the one process of a life that stays outside its sandbox, where the agent cannot
// reach it. It starts the sandbox, kills all of it on SIGTERM or when it ends, and exits only when
// nothing is left. So a broker that knows its pid can adopt or end the life.
//
// For the same reason the broker believes the warden when it reports a signal from outside, which
// is how a logout or a shutdown of the host shows.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/supervisor/mounts.h"
#include "protocol/wire/fields.h"

namespace bulkhead::supervisor {

// The descriptors that the warden is started with. It reports failures on stderr.
inline constexpr int kPlanFd = 0;      // A WardenPlan, sent once the warden's pid is on record.
inline constexpr int kListenerFd = 3;  // For the stream link; it is passed on to the supervisor.
// For bubblewrap's --info-fd and --block-fd.
inline constexpr int kInfoFd = 4;
inline constexpr int kBlockFd = 5;
// Where the command finds the first of WardenPlan::inputs.
inline constexpr int kFirstInputFd = 6;

// The broker queues its SIGTERM with this value. After any other SIGTERM or SIGHUP, to the warden
// or to its command, the warden writes the line below to stderr.
inline constexpr int kFromBroker = 0x62686b;
inline constexpr std::string_view kInterruptedLine = "the sandbox was signalled from outside\n";

struct WardenPlan {
  std::optional<std::string> lock;  // A file to hold for as long as `staged` is mounted.
  std::vector<Staged> staged;
  std::optional<SandboxUser> user;  // The user to switch to.
  std::vector<std::string> inputs;  // The content of files that the command reads by descriptor.
  std::vector<std::string> argv;    // Run with an empty environment.
  bool opens_low_ports = false;     // The command is bubblewrap, with the options for that.
  std::optional<int32_t> parent;    // Given if the sandbox is to end with the broker: its pid.

  BH_FIELDS(lock, staged, user, inputs, argv, opens_low_ports, parent)
};

// `agentlink supervise guard [CGROUP...]`. Returns the exit code.
int Guard(const std::vector<std::string>& cgroups);

}  // namespace bulkhead::supervisor
