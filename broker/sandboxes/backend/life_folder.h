#pragma once

// The folder of one life, from which a later broker finds the life's box again.

#include <filesystem>
#include <optional>

#include "base/process.h"
#include "base/result.h"
#include "broker/sandboxes/backend/ending.h"

namespace bulkhead::sandbox {

struct LifeFolder {
  std::filesystem::path gate() const { return path / "gate"; }  // The sandbox sees this part.
  std::filesystem::path agent_socket() const { return gate() / "agent.sock"; }
  std::filesystem::path stamp() const { return path / "stamp"; }  // Of a seed not yet copied.
  std::filesystem::path kit() const { return path / "kit"; }      // Our files for the sandbox.
  std::filesystem::path told() const { return path / "told"; }    // The agent was told to start.
  std::filesystem::path ending() const { return path / "ending"; }

  // A box on this host has these.
  std::filesystem::path link_socket() const { return path / "link.sock"; }
  std::filesystem::path warden() const { return path / "warden"; }  // The warden's ProcessId.
  std::filesystem::path launch_log() const { return path / "launch.log"; }
  std::filesystem::path limits() const { return path / "enclosure"; }  // With its cgroups.
  std::filesystem::path freezer() const { return path / "freezer"; }  // Names a v1 freezer's state.

  // A provider's box has these.
  std::filesystem::path box() const { return path / "box"; }          // The box's name.
  std::filesystem::path fetched() const { return path / "fetched"; }  // The volume, coming back.

  std::optional<Ending> ReadEnding() const;
  // Removes all that a box which has gone no longer needs. The rest is left to Backend::Reap.
  void Tidy() const;

  std::filesystem::path path;
};

// Creates a life's folder if need be, and returns where the broker must listen for that life's
// agent, before Create or Adopt. Listen with mode 0666: the sandbox may be another user.
Result<std::filesystem::path> PrepareAgentSocket(const std::filesystem::path& life_folder);

// Notes a process in a file, so that a later broker can tell it from another with its pid.
Result<void> WriteProcessId(const std::filesystem::path& file, const ProcessId& process);
// The process may have ended since.
std::optional<ProcessId> ReadProcessId(const std::filesystem::path& file);

}  // namespace bulkhead::sandbox
