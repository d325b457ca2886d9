#pragma once

// Compares the workspaces of a session's volumes with what they were given, to find unsaved work.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/volumes/volume.h"
#include "broker/sessions/record.h"

namespace bulkhead::sessions {

class HostedSession;

// How long a search of one workspace may take: when it decides whether a session is kept, and
// otherwise.
inline constexpr Duration kTimeToDecide = std::chrono::minutes(1);
inline constexpr Duration kTimeToReport = std::chrono::seconds(5);

// The folders that a volume's /workspace is made of, the uppermost first. `cache` is the template
// cache's folder.
std::vector<fs::path> WorkspaceLayers(const sandbox::Volume& volume, const fs::path& cache);

// It copies what it needs of the session, so it may be used off the loop. Its members block.
class Workspaces {
 public:
  explicit Workspaces(HostedSession& session);

  // The layers that the volume's `files`, `workspace` and `template` gave it, the uppermost first.
  std::vector<fs::path> FirstLayers(const std::string& volume) const;
  // FirstLayers without the layer of the volume's `files`.
  std::vector<fs::path> GivenLayers(const std::string& volume) const;

  // "new commits and 3 changed files", or nothing if the volume has no `workspace` or no unsaved
  // work. A workspace that cannot be read within `patience` counts as unsaved.
  std::optional<std::string> UnsavedWork(const std::string& volume, Duration patience) const;

 private:
  const templates::Prepared* PreparedFor(const std::string& volume) const;
  std::optional<fs::path> SeedOf(const std::string& volume) const;
  bool HasWorkspace(const std::string& volume) const;

  SessionFolder folder_;
  fs::path cache_;
  templates::PreparedAgents prepared_;
  std::shared_ptr<const topologies::Topology> topology_;  // Null if it could not be read.
};

}  // namespace bulkhead::sessions
