#pragma once

// The back end of every kind of sandbox that a provider's program serves.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/providers/account.h"

namespace bulkhead::providers {

class ProviderBackend final : public sandbox::Backend {
 public:
  // `report` is told of a failure that no caller waits for.
  ProviderBackend(Loop& loop, const fs::path& home, std::function<void(const std::string&)> report);

  // Takes over the accounts and leases of the last broker, and sweeps.
  Result<void> Load();
  // What this home's boxes are tagged with.
  const std::string& owner() const { return rentals_.owner; }
  // Whether a box is known to wait for its destruction.
  bool busy() const;
  // Whether a life has a box here. Adopt and Reap are only for a life that has.
  bool Holds(const fs::path& life_folder) const;

  Result<void> Check(const topologies::Agent& agent, const Providers& providers) const override;
  Result<std::unique_ptr<sandbox::Box>> Create(sandbox::LifeSpec spec,
                                               sandbox::BoxEvents events) override;
  std::unique_ptr<sandbox::Box> Adopt(sandbox::LifeSpec spec, sandbox::BoxEvents events) override;
  Task<Result<void>> Reap(fs::path life_folder) override;
  Task<std::vector<std::string>> Sweep(Providers providers) override;

 private:
  std::shared_ptr<Lease> LeaseOf(const fs::path& life_folder) const;
  std::shared_ptr<Account> AccountFor(const Provider& provider, const Variables& env);
  void LoadAccount(const std::string& name);
  void LoadLease(const std::string& name);

  fs::path home_;
  Rentals rentals_;
};

}  // namespace bulkhead::providers
