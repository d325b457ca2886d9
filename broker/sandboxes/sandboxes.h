#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>

#include "base/result.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/life.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

class Backend;

// The way to every back end. It lives on the loop, and outlives its lives and the loop's Run.
class Sandboxes {
 public:
  Sandboxes(Loop& loop, SandboxesOptions options);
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
