#pragma once

// The back end whose boxes are processes of this host, under this host's cgroups.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/path.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/cgroups/host_guards.h"
#include "broker/sandboxes/local/isolation.h"

namespace bulkhead::sandbox {

class LocalBackend final : public Backend {
 public:
  // `report` is told of a failure that no caller waits for.
  LocalBackend(Loop& loop, SandboxesOptions options,
               std::function<void(const std::string&)> report);

  // Does in the background what the first start would otherwise wait for.
  void PrepareCgroups();
  cgroups::Pool& pool() { return limits_.pool; }

  Result<void> Check(const topologies::Agent& agent,
                     const providers::Providers& providers) const override;
  Result<std::unique_ptr<Box>> Create(LifeSpec spec, BoxEvents events) override;
  std::unique_ptr<Box> Adopt(LifeSpec spec, BoxEvents events) override;
  BoxRemains Inspect(const topologies::Agent* agent, const fs::path& life_folder) const override;
  Task<Result<void>> Reap(fs::path life_folder) override;
  Promise<std::optional<uint64_t>> MeasureDisk(const fs::path& volume) override;
  bool AreShortOfProcesses() const override { return limits_.pool.IsShortOfProcesses(); }

 private:
  std::unique_ptr<Box> MakeBox(LifeSpec spec, BoxEvents events, bool is_adopted);

  Loop& loop_;
  const SandboxesOptions options_;
  cgroups::SharedLimits limits_;
  const std::unique_ptr<Isolation> bubblewrap_ = MakeBubblewrap(options_);
  const std::unique_ptr<Isolation> no_isolation_ = MakeNoIsolation(options_);
  TaskGroup launches_;
};

}  // namespace bulkhead::sandbox
