#pragma once

// What an agent's program finds when it starts.

#include <filesystem>
#include <map>
#include <string>

#include "broker/sandboxes/backend/spec.h"

namespace bulkhead::sandbox {

// Where things are, as seen from inside a box.
struct Layout {
  std::filesystem::path workspace;
  std::filesystem::path home;
  std::filesystem::path socket;            // The agent's.
  std::filesystem::path seed;              // Empty if the supervisor has none to copy.
  std::filesystem::path programs;          // The folder that has `agentlink`.
  std::filesystem::path python;            // The Python package, if this kind brings it.
  std::map<std::string, std::string> env;  // What else this kind sets.
  bool shares_loopback = false;            // With the host.
};

// All but AGENTLINK_ENDPOINT, which the supervisor adds.
std::map<std::string, std::string> EnvironmentOf(const LifeSpec& spec, const Layout& layout);

// Where the agent and its commands start. It exists in the sandbox.
std::filesystem::path WorkingFolderOf(const LifeSpec& spec, const Layout& layout);

// For an agent whose shell did not find a program: a sentence that suggests `tools`, and names the
// program if `run` has one that the host has and the sandbox does not.
std::string SuggestTools(const LifeSpec& spec);

}  // namespace bulkhead::sandbox
