#pragma once

// Finds commits and changes in a workspace. The workspace is hostile, so its files are only read:
// no git runs on it.

#include <chrono>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/repository.h"

namespace bulkhead::sessions {

inline constexpr uint64_t kMostFilesCounted = 1000;

struct WorkSearch {
  // Stacks of layers, the uppermost first.
  std::vector<fs::path> before;
  std::vector<fs::path> after;
  // The first layers of `before` that hold the user's own files. A change to one of those counts
  // even if it is ignored, since it may be tracked.
  size_t given_layers = 1;
  std::chrono::steady_clock::time_point deadline;
  // The rules that hold besides the workspace's own .gitignore files, and its place in them.
  imports::GitRules rules;
  fs::path top = "/workspace";
};

struct WorkFound {
  bool has_commits = false;  // A ref names what none did before, or HEAD's reflog has a commit.
  bool has_objects = false;  // A repository has new loose objects, as after `git add`.
  uint64_t files = 0;        // Added, changed or deleted, up to kMostFilesCounted.
};

// It blocks.
Result<WorkFound> FindWork(const WorkSearch& search);

}  // namespace bulkhead::sessions
