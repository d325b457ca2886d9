#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "base/result.h"
#include "base/units.h"
#include "broker/loop.h"
#include "broker/sandbox/life.h"

namespace bulkhead::sandbox {

class Backend;

struct Options {
  std::filesystem::path home;       // $BULKHEAD_HOME, which no sandbox may see.
  std::filesystem::path agentlink;  // The static program; by default, beside this process's own.
  std::filesystem::path bwrap;      // By default, found on PATH.
  uid_t uid = 65533;                // Whom sandboxes run as when the broker is root.
  gid_t gid = 65533;
  uint64_t tmp_size = 1 * kGiB;
  uint64_t shm_size = 256 * kMiB;
};

// Creates a life's folder if need be, and returns where the broker must listen for that life's
// agent, before Start or Adopt. Listen with mode 0666: the sandbox may be another user.
Result<std::filesystem::path> PrepareAgentSocket(const std::filesystem::path& life_folder);

// The way to every back end. It lives on the loop, and outlives its lives and the loop's Run.
class Sandboxes {
 public:
  Sandboxes(Loop& loop, Options options);
  ~Sandboxes();

  // Adds a back end that outlives this.
  void Serve(topologies::SandboxKind kind, Backend& backend) { backends_[kind] = &backend; }

  // A failure is reported through `events.ended`.
  std::unique_ptr<Life> Start(LifeSpec spec, LifeEvents events);
  // Takes over what an earlier broker started. What is gone or half started ends as lost.
  std::unique_ptr<Life> Adopt(LifeSpec spec, LifeEvents events);

  // Kills whatever runs from a life's folder, and removes the folder. For a life that the store
  // does not know, or whose ending it has stored. `done` runs on the loop.
  void Reap(const std::filesystem::path& life_folder, std::function<void(Result<void>)> done);

 private:
  Loop& loop_;
  std::filesystem::path home_;
  std::unique_ptr<Backend> bubblewrap_;
  std::unique_ptr<Backend> local_;
  std::map<topologies::SandboxKind, Backend*> backends_;
};

}  // namespace bulkhead::sandbox
