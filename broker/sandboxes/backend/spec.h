#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "broker/sandboxes/backend/confines.h"
#include "broker/sandboxes/backend/output_log.h"
#include "broker/sandboxes/backend/root.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/control/tools.h"
#include "topologies/model.h"

namespace bulkhead::sandbox {

struct LifeSpec {
  std::string session;
  std::string instance;  // "coder.1"
  uint64_t number = 0;   // Tells the instance's lives apart in its log.
  topologies::Agent agent;
  std::filesystem::path folder;    // This life's alone.
  std::filesystem::path volume;    // Created if it is missing; on the same file system as `folder`.
  std::optional<Seed> seed;        // Copied into the workspace unless the volume has had it.
  std::shared_ptr<OutputLog> log;  // May be null for an idle sandbox, which prints nothing.

  std::filesystem::path layers;  // Has a Layer for each name in `root` and `snapshot`.
  Root root;
  std::optional<std::string> snapshot;  // The layer that is the agent's `workspace`.
  imports::Tools tools;
  std::string search_path;  // The PATH of whoever started the session, for suggesting `tools`.
  // A template's setup. It ends with the broker, and its volume becomes a Layer.
  bool is_bake = false;
  bool is_relay = false;  // Of an external agent. It has the host's network, and the relay program.

  std::map<std::string, std::string> env;  // Secrets and services' addresses; never stored.
  std::vector<uint16_t> ports;             // Listened on, on the sandbox's loopback.
  // Called off the loop, just before the sandbox's outermost process starts.
  std::function<Result<Confines>()> confine;
};

}  // namespace bulkhead::sandbox
