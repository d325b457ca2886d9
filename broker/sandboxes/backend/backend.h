#pragma once

// The one interface to every kind of sandbox. A back end creates and adopts boxes, and clears away
// what they leave; box.h has what is done to a single box. All of it is used on the loop.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/loop/task.h"
#include "broker/sandboxes/backend/box.h"
#include "broker/sandboxes/backend/spec.h"

namespace bulkhead::sandbox {

// What can be told at once of a box that an earlier broker left.
struct BoxRemains {
  bool is_undisturbed = false;   // It runs on this host, and no signal from outside has reached it.
  bool was_interrupted = false;  // A logout or a shutdown of the host has signalled it.
  // It has gone, or is going, with no ending of the agent's own on record. This stays false where
  // only adopting the box can tell.
  bool has_vanished = false;
  bool has_run = false;  // Its agent was told to start, or it has an ending.
};

// A back end outlives its boxes and the loop's Run.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names what keeps this agent from ever having a box here, and the fix.
  virtual Result<void> Check(const topologies::Agent& /*agent*/,
                             const providers::Providers& /*providers*/) const {
    return {};
  }

  // Fails at once only if the spec asks for a kind that does not exist. Any other failure comes
  // through `events.ended`. Nothing runs before it can be found again from the life's folder.
  virtual Result<std::unique_ptr<Box>> Create(LifeSpec spec, BoxEvents events) = 0;
  // Takes over what an earlier broker started, which keeps the kind and the limits that it started
  // with. A box that is gone ends as lost, and one that was half started as kNeverRan.
  virtual std::unique_ptr<Box> Adopt(LifeSpec spec, BoxEvents events) = 0;
  // For telling a reboot from a crash, before Adopt. `agent` is null if it has left the topology.
  virtual BoxRemains Inspect(const topologies::Agent* /*agent*/,
                             const fs::path& /*life_folder*/) const {
    return {};
  }

  // Destroys whatever is left of a life's box, and removes the life's folder, in bounded time. It
  // is for a life that the store does not know, or whose ending it has stored.
  virtual Task<Result<void>> Reap(fs::path life_folder) = 0;
  // For a session that has stopped: destroys the boxes of its providers that belong to no life. It
  // gives a line for each provider that is known to have some left, and goes on trying.
  virtual Task<std::vector<std::string>> Sweep(providers::Providers /*providers*/) {
    co_return std::vector<std::string>();
  }

  // The size of a volume that no box is using.
  virtual Promise<std::optional<uint64_t>> MeasureDisk(const fs::path& /*volume*/) {
    return Supplied(std::optional<uint64_t>());
  }
  // Whether all boxes together have nearly all the processes that they may.
  virtual bool AreShortOfProcesses() const { return false; }
};

}  // namespace bulkhead::sandbox
