#include "broker/sandboxes/sandboxes.h"

#include <unistd.h>

#include "broker/sandboxes/external/relay_backend.h"
#include "broker/sandboxes/local/local_backend.h"
#include "broker/sandboxes/providers/provider_backend.h"

namespace bulkhead::sandbox {

using topologies::SandboxKind;

struct Sandboxes::AllBackends {
  AllBackends(Loop& loop, const SandboxesOptions& options,
              const std::function<void(const std::string&)>& report)
      : local(loop, options, report),
        relays(local, options.max_frame, report),
        rented(loop, options.home, report) {}

  Backend& OnThisHost(const LifeSpec& spec) {
    // A visit to an external agent's volume, or a rehearsal of its part, needs no relay.
    const bool is_relayed =
        spec.agent.external && spec.agent.run.empty() && spec.purpose == Purpose::kAgent;
    return is_relayed ? static_cast<Backend&>(relays) : local;
  }

  LocalBackend local;
  external::RelayBackend relays;
  providers::ProviderBackend rented;
};

Sandboxes::Sandboxes(Loop& loop, SandboxesOptions options,
                     std::function<void(const std::string&)> report)
    : backends_(std::make_unique<AllBackends>(loop, options, report)) {}

Sandboxes::~Sandboxes() = default;

void Sandboxes::PrepareCgroups() { backends_->local.PrepareCgroups(); }

Result<void> Sandboxes::Open() { return backends_->rented.Load(); }

void Sandboxes::ExpectLives(bool expected) { backends_->local.pool().Keep(expected); }

bool Sandboxes::busy() const { return backends_->rented.busy(); }

Sandboxes::BackendSummary Sandboxes::summary() const {
  const std::optional<cgroups::Protection> protection = backends_->local.pool().protection();
  if (!protection) return {backends_->rented.owner()};
  return {backends_->rented.owner(), protection->means, protection->gap};
}

Result<void> Sandboxes::Check(const topologies::Agent& agent,
                              const providers::Providers& providers) const {
  BH_TRY(backends_->rented.Check(agent, providers));
  if (agent.sandbox == SandboxKind::kProvider) return {};
  return backends_->local.Check(agent, providers);
}

Result<std::unique_ptr<Box>> Sandboxes::Create(LifeSpec spec, BoxEvents events) {
  // The ending of a kind that refused would pass for this box's after a crash.
  if (spec.choice > 0) unlink(LifeFolder{spec.folder}.ending().c_str());
  if (spec.choice < spec.agent.providers.size()) {
    return backends_->rented.Create(std::move(spec), std::move(events));
  }
  if (spec.agent.sandbox == SandboxKind::kProvider) {
    return Error{Code::kFailed, "its `sandbox` was changed while it started"};
  }
  Backend& backend = backends_->OnThisHost(spec);
  return backend.Create(std::move(spec), std::move(events));
}

std::unique_ptr<Box> Sandboxes::Adopt(LifeSpec spec, BoxEvents events) {
  Backend& backend =
      backends_->rented.Holds(spec.folder) ? backends_->rented : backends_->OnThisHost(spec);
  return backend.Adopt(std::move(spec), std::move(events));
}

BoxRemains Sandboxes::Inspect(const topologies::Agent* agent, const fs::path& life_folder) const {
  const bool may_be_rented = agent != nullptr && !agent->providers.empty() &&
                             access(LifeFolder{life_folder}.warden().c_str(), F_OK) != 0;
  return may_be_rented ? backends_->rented.Inspect(agent, life_folder)
                       : backends_->local.Inspect(agent, life_folder);
}

Task<Result<void>> Sandboxes::Reap(fs::path life_folder) {
  if (backends_->rented.Holds(life_folder)) return backends_->rented.Reap(std::move(life_folder));
  return backends_->local.Reap(std::move(life_folder));
}

Task<std::vector<std::string>> Sandboxes::Sweep(providers::Providers providers) {
  return backends_->rented.Sweep(std::move(providers));
}

Promise<std::optional<uint64_t>> Sandboxes::MeasureDisk(const fs::path& volume) {
  return backends_->local.MeasureDisk(volume);
}

bool Sandboxes::AreShortOfProcesses() const { return backends_->local.AreShortOfProcesses(); }

}  // namespace bulkhead::sandbox
