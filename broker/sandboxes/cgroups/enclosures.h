#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/result.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/spec.h"
#include "broker/sandboxes/cgroups/enclosure.h"
#include "broker/sandboxes/cgroups/machine.h"
#include "broker/sandboxes/cgroups/protection.h"

namespace bulkhead::cgroups {

struct SharedLimits;

// The way to this machine's cgroups. It lives on the loop, and outlives its enclosures and the
// loop's Run. It changes nothing until Prepare, or until a life needs it to.
class Enclosures {
 public:
  // `report` is told, on the loop, of a failure that no caller waits for.
  Enclosures(Loop& loop, std::function<void(const Error&)> report, const Machine& machine = {});
  ~Enclosures();

  // Gets the default protection ready in the background, so that the first start need not wait. The
  // broker may move to a scope of its own.
  void Prepare();
  // Whether a session runs, and so another life may start at any moment.
  void ExpectLives(bool expected);
  // Nothing until that is done.
  std::optional<Protection> protection() const;

  // Whether all sandboxes together have nearly all the processes that they may.
  bool AreShortOfProcesses() const;

  // Names a limit of the agent's that cannot be kept here, and how to enable it. A start makes the
  // same check.
  Result<void> Check(const topologies::Agent& agent) const;

  // Before Sandboxes::Start, whose spec takes the enclosure's `confine`.
  std::unique_ptr<Enclosure> Create(const sandbox::LifeSpec& spec, EnclosureEvents events);
  // Beside Sandboxes::Adopt. The limits are those that the life started with.
  std::unique_ptr<Enclosure> Adopt(const sandbox::LifeSpec& spec, EnclosureEvents events);

  // For a volume that no life is using.
  void MeasureDisk(const std::filesystem::path& volume, std::function<void(ResourceUsage)> done);

  // For a life's folder whose enclosure was not concluded, before Sandboxes::Reap: thaws and kills
  // what is in the cgroups that it records, and removes them. It ends in bounded time.
  void Release(const std::filesystem::path& life_folder, std::function<void()> done);

 private:
  std::unique_ptr<SharedLimits> grounds_;
};

}  // namespace bulkhead::cgroups
