#pragma once

// What an agent's program finds when it starts.

#include <map>
#include <string>

#include "base/path.h"
#include "broker/sandboxes/backend/spec.h"

namespace bulkhead::sandbox {

// Where things are, as seen from inside a box.
struct Layout {
  fs::path workspace;
  fs::path home;
  fs::path socket;                         // The agent's.
  fs::path seed;                           // Empty if the supervisor has none to copy.
  fs::path programs;                       // The folder that has `agentlink`.
  fs::path python;                         // The Python package, if this kind brings it.
  std::map<std::string, std::string> env;  // What else this kind sets.
  bool shares_loopback = false;            // With the host.
};

// All but AGENTLINK_ENDPOINT, which the supervisor adds.
std::map<std::string, std::string> EnvironmentOf(const LifeSpec& spec, const Layout& layout);

// Where the agent and its commands start. It exists in the sandbox.
fs::path WorkingFolderOf(const LifeSpec& spec, const Layout& layout);

// For an agent whose shell did not find a program: a sentence that suggests `tools`, and names the
// program if `run` has one that the host has and the sandbox does not.
std::string SuggestTools(const LifeSpec& spec);

}  // namespace bulkhead::sandbox
