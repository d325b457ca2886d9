#pragma once

// The back end that the broker uses. It hands each life to the back end of that life's kind, and
// is the only place that knows which kinds there are.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/options.h"

namespace bulkhead::sandbox {

class Sandboxes final : public Backend {
 public:
  // For `bulkhead doctor`.
  struct BackendSummary {
    std::string owner;  // What this home's boxes at providers are tagged with.
    // How agents with no `limits` are kept from harming others. Nothing until that is known.
    std::optional<std::string> protection;
    std::optional<std::string> protection_gap;  // Why a cgroup is lacking, and the fix.
  };

  // `report` is told of a failure that no caller waits for.
  Sandboxes(Loop& loop, SandboxesOptions options, std::function<void(const std::string&)> report);
  ~Sandboxes() override;

  // Gets the cgroups ready in the background, so that the first start need not wait. The broker may
  // move to a systemd scope of its own.
  void PrepareCgroups();
  // Takes over what the last broker rented from providers. Call it before any life is adopted.
  Result<void> Open();
  // Says whether a session runs, so that another life may start at any moment.
  void ExpectLives(bool expected);
  // Whether a box is known to wait for its destruction.
  bool busy() const;
  BackendSummary summary() const;

  Result<void> Check(const topologies::Agent& agent,
                     const providers::Providers& providers) const override;
  Result<std::unique_ptr<Box>> Create(LifeSpec spec, BoxEvents events) override;
  std::unique_ptr<Box> Adopt(LifeSpec spec, BoxEvents events) override;
  BoxRemains Inspect(const topologies::Agent* agent, const fs::path& life_folder) const override;
  Task<Result<void>> Reap(fs::path life_folder) override;
  Task<std::vector<std::string>> Sweep(providers::Providers providers) override;
  Promise<std::optional<uint64_t>> MeasureDisk(const fs::path& volume) override;
  bool AreShortOfProcesses() const override;

 private:
  struct AllBackends;

  std::unique_ptr<AllBackends> backends_;
};

}  // namespace bulkhead::sandbox
