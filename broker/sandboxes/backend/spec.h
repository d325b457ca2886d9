#pragma once

// All that a back end is told about the life that it is to make a box for.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/backend/output_log.h"
#include "broker/sandboxes/backend/root.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/control/provider.h"
#include "protocol/control/tools.h"
#include "topologies/model.h"

namespace bulkhead::sandbox {

enum class Purpose {
  kAgent,
  kVisit,  // An idle sandbox, for looking at a volume.
  kBake,   // A template's setup. It ends with the broker, and its volume becomes a Layer.
  kRelay,  // An external agent's relay, which has the host's network. Its back end sets this.
};

struct LifeSpec {
  std::string session;
  std::string instance;  // "coder.1"
  uint64_t number = 0;   // Tells the instance's lives apart in its log.
  topologies::Agent agent;
  fs::path folder;                 // This life's alone.
  fs::path volume;                 // Created if it is missing; on the same file system as `folder`.
  std::optional<Seed> seed;        // Copied into the workspace unless the volume has had it.
  std::shared_ptr<OutputLog> log;  // May be null for an idle sandbox, which prints nothing.

  fs::path layers;  // Has a Layer for each name in `root` and `snapshot`.
  Root root;
  std::optional<std::string> snapshot;  // The layer that is the agent's `workspace`.
  imports::Tools tools;
  std::string search_path;  // The PATH of whoever started the session, for suggesting `tools`.

  std::map<std::string, std::string> env;  // Secrets and services' addresses; never stored.
  std::vector<uint16_t> ports;             // Listened on, on the sandbox's loopback.

  Purpose purpose = Purpose::kAgent;
  size_t choice = 0;  // Which of topologies::KindsOf(agent) to use. Each fall-back adds one.
  size_t base = 0;    // Which of `agent.bases` the root was made from.

  // These are the session's. A back end may use them, and the agent does not see them.
  providers::Providers providers;
  std::map<std::string, std::string> operator_env;  // Of whoever started the session.
  std::map<std::string, std::string> secrets;
  fs::path keys;  // The folder of external agents' keys.
};

}  // namespace bulkhead::sandbox
