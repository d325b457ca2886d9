#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/result.h"
#include "broker/sandboxes/backend/confines.h"
#include "broker/sandboxes/backend/ending.h"

namespace bulkhead::cgroups {

// What could not be measured is missing.
struct ResourceUsage {
  std::optional<double> cpu_seconds;
  std::optional<uint64_t> memory;
  std::optional<uint64_t> disk;
};

// These run on the loop, never inside a call of the Enclosure's, and never after Conclude or its
// destruction.
struct EnclosureEvents {
  // At most once: `memory`, `processes` or `disk` was hit, or the host's memory is running out and
  // this life is the largest. Kill the life; Conclude names the cause.
  std::function<void()> hit;
  // Whether the agent has work that takes no CPU, such as a held message or a call to its model.
  // Only for an agent with `idle`. It must change nothing.
  std::function<bool()> is_busy;
  // It has done nothing for its `idle`. Comes again after a Thaw, or after another such time.
  std::function<void()> idle;
  // It is filling the host's disk. Pause it. For a life without this, `hit` comes instead.
  std::function<void()> fills_disk;
};

// The limits, the freezer and the meters of one life. No call blocks. Every `done` runs once,
// later, on the loop, even if the object is gone by then. Destroying it leaves the sandbox as it
// is, for Enclosures::Adopt.
class Enclosure {
 public:
  virtual ~Enclosure() = default;

  // For LifeSpec::confine. Empty if there is nothing to do at the start.
  virtual std::function<Result<sandbox::Confines>()> confine() const = 0;
  // Call it at LifeEvents::started, with Life::pid. The events begin then.
  virtual void Started(int32_t supervisor) = 0;
  // The agent did something that `is_busy` may have missed, so its idle time starts again.
  virtual void ResetIdleTime() = 0;
  // The broker has stored bytes of an artifact for it, which count when the disk runs out.
  virtual void NoteUpload(uint64_t /*bytes*/) {}

  // Stops all that the supervisor has started. The supervisor goes on, so a frozen life can be
  // adopted and killed, and a command that starts afterwards runs. Before Started, it takes effect
  // then. These two may be repeated, and take effect in the order of the calls. `done` may be
  // empty.
  virtual void Freeze(std::function<void(Result<void>)> done) = 0;
  virtual void Thaw(std::function<void(Result<void>)> done) = 0;
  // Whether the last of those calls, by this broker or an earlier one, was a Freeze.
  virtual bool IsFrozen() const = 0;

  virtual void Measure(std::function<void(ResourceUsage)> done) = 0;
  // The same for often asking about `cpu_seconds` alone. It is done before a later Conclude is.
  virtual void MeasureCpu(std::function<void(ResourceUsage)> done) { Measure(std::move(done)); }

  // Whether it has a limit that would end it.
  virtual bool CanBeHit() const = 0;
  // Looks now, without waiting for a watch to notice, and tells whether a limit has been hit.
  // Unless the life is concluded, `hit` has then come first. This alone may be called after
  // Conclude.
  virtual void Inquire(std::function<void(bool)> done) = 0;

  // The last call, at LifeEvents::ended. Gives back all that was taken, and gives `ending`, or the
  // limit that was its real cause.
  virtual void Conclude(sandbox::Ending ending, std::function<void(sandbox::Ending)> done) = 0;
};

}  // namespace bulkhead::cgroups
