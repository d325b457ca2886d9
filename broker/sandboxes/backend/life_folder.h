#pragma once

// The folder of one life, from which a later broker finds the life's box again.

#include <optional>

#include "base/path.h"
#include "base/process.h"
#include "base/result.h"
#include "broker/sandboxes/backend/ending.h"

namespace bulkhead::sandbox {

struct LifeFolder {
  fs::path gate() const { return path / "gate"; }  // The sandbox sees this part.
  fs::path agent_socket() const { return gate() / "agent.sock"; }
  fs::path stamp() const { return path / "stamp"; }  // Of a seed not yet copied.
  fs::path kit() const { return path / "kit"; }      // Our files for the sandbox.
  fs::path told() const { return path / "told"; }    // The agent was told to start.
  fs::path ending() const { return path / "ending"; }

  // A box on this host has these.
  fs::path link_socket() const { return path / "link.sock"; }
  fs::path warden() const { return path / "warden"; }  // The warden's ProcessId.
  fs::path launch_log() const { return path / "launch.log"; }
  fs::path limits() const { return path / "enclosure"; }  // With its cgroups.
  fs::path freezer() const { return path / "freezer"; }   // Names a v1 freezer's state.

  // A provider's box has these.
  fs::path box() const { return path / "box"; }          // The box's name.
  fs::path fetched() const { return path / "fetched"; }  // The volume, coming back.

  std::optional<Ending> ReadEnding() const;
  // Removes all that a box which has gone no longer needs. The rest is left to Backend::Reap.
  void Tidy() const;

  fs::path path;
};

// Creates a life's folder if need be, and returns where the broker must listen for that life's
// agent, before Create or Adopt. Listen with mode 0666: the sandbox may be another user.
Result<fs::path> PrepareAgentSocket(const fs::path& life_folder);

// Notes a process in a file, so that a later broker can tell it from another with its pid.
Result<void> WriteProcessId(const fs::path& file, const ProcessId& process);
// The process may have ended since.
std::optional<ProcessId> ReadProcessId(const fs::path& file);

}  // namespace bulkhead::sandbox
