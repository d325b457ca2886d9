#include "broker/sandboxes/providers/provider_backend.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/providers/catalog.h"
#include "broker/sandboxes/providers/provider_box.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {
namespace {

namespace fs = std::filesystem;

// A copy of a home, here or on another machine, must not sweep away the original's boxes.
Result<std::string> OwnerOf(const fs::path& folder) {
  const fs::path file = folder / "seed";
  if (std::error_code error; !fs::exists(file, error)) {
    BH_TRY(ReplaceFile(file, RandomHex(16), /*sync=*/true));
  }
  BH_ASSIGN(const std::string seed, ReadFile(file, kKiB));
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return FailErrno("cannot read {}", file.native());
  const std::string identity = Format("{} {}", seed, status.st_ino);
  return artifact::Sha256::Of(identity).hex().substr(0, kNoOwner.size());
}

Result<Provider> ProviderFor(const Providers& providers, const topologies::ProviderChoice& choice) {
  if (providers.contains(choice.key())) return providers.at(choice.key());
  return Fail(Code::kInvalid,
              "the call's `providers` lacks {}; start the session with `bulkhead up`, which asks "
              "each provider about its options",
              choice.kind);
}

// All that a provider's program gets.
Variables VariablesFor(const Provider& provider, const sandbox::LifeSpec& spec) {
  Variables env;
  for (const std::string name : {"PATH", "HOME"}) {
    if (spec.operator_env.contains(name)) env[name] = spec.operator_env.at(name);
  }
  for (const std::string& name : provider.env) {
    if (spec.secrets.contains(name)) env[name] = spec.secrets.at(name);
  }
  return env;
}

}  // namespace

ProviderBackend::ProviderBackend(Loop& loop, const fs::path& home,
                                 std::function<void(const std::string&)> report)
    : rentals_{loop, home / "boxes", OwnPrograms(), std::move(report)} {
  std::error_code ignored;  // Each start then reports what is missing.
  home_ = fs::weakly_canonical(home, ignored);
}

Result<void> ProviderBackend::Load() {
  BH_TRY(MakeFolders(rentals_.accounts_folder()));
  BH_ASSIGN(rentals_.owner, OwnerOf(rentals_.folder));
  for (const std::string& name : NamesIn(rentals_.accounts_folder())) LoadAccount(name);
  for (const std::string& name : NamesIn(rentals_.leases_folder())) LoadLease(name);
  for (const auto& [name, account] : rentals_.accounts) account->Sweep();
  return {};
}

void ProviderBackend::LoadAccount(const std::string& name) {
  const fs::path file = rentals_.accounts_folder() / name;
  if (file.has_extension()) return void(unlink(file.c_str()));  // It was half written.
  const Result<std::string> packed = ReadFile(file, 16 * kMiB);
  auto record = packed ? wire::Decode<AccountRecord>(*packed) : packed.error();
  if (record) {
    rentals_.accounts[name] = std::make_shared<Account>(rentals_, name, std::move(*record));
  } else {
    rentals_.report(Format("cannot read {}, so its boxes are left to expire", file.native()));
  }
}

// A lease without a record has a box that was never made, or that `list` finds again.
void ProviderBackend::LoadLease(const std::string& name) {
  const fs::path folder = rentals_.leases_folder() / name;
  const Result<LeaseRecord> record = LeaseRecord::Read(folder);
  if (!record || !rentals_.accounts.contains(record->account)) return void(RemoveTree(folder));
  const std::shared_ptr<Account> account = rentals_.accounts.at(record->account);
  rentals_.leases[name] = std::make_shared<Lease>(rentals_, account, name, *record);
  rentals_.leases[name]->Recover();
}

bool ProviderBackend::busy() const {
  return std::ranges::any_of(rentals_.leases,
                             [](const auto& entry) { return entry.second->IsAbandoned(); });
}

bool ProviderBackend::Holds(const fs::path& life_folder) const {
  return LeaseOf(life_folder) != nullptr;
}

std::shared_ptr<Lease> ProviderBackend::LeaseOf(const fs::path& life_folder) const {
  if (rentals_.leases.empty()) return nullptr;  // Spares most homes a read.
  const auto found = rentals_.leases.find(BoxNamedBy(life_folder));
  return found == rentals_.leases.end() ? nullptr : found->second;
}

std::shared_ptr<Account> ProviderBackend::AccountFor(const Provider& provider,
                                                     const Variables& env) {
  for (const auto& [name, account] : rentals_.accounts) {
    if (account->provider() == provider && account->env() == env) return account;
  }
  const std::string name = RandomHex(8);
  return rentals_.accounts[name] =
             std::make_shared<Account>(rentals_, name, AccountRecord{provider, env, Now()});
}

Result<void> ProviderBackend::Check(const topologies::Agent& agent,
                                    const Providers& providers) const {
  for (const topologies::ProviderChoice& choice : agent.providers) {
    BH_TRY(ProviderFor(providers, choice));
  }
  return {};
}

Result<std::unique_ptr<sandbox::Box>> ProviderBackend::Create(sandbox::LifeSpec spec,
                                                              sandbox::BoxEvents events) {
  BH_ASSIGN(const Provider provider,
            ProviderFor(spec.providers, spec.agent.providers.at(spec.choice)));
  spec.agent.sandbox = topologies::SandboxKind::kProvider;  // Even if it could fall back.
  ProviderBox::BoxOrder order{home_};
  const topologies::Base& base = spec.agent.bases.at(spec.base);
  if (provider.takes_images && base.kind == topologies::Base::Kind::kRegistry) {
    order.image = base.where.substr(std::string_view("docker://").size());
    spec.root = {.is_image = true};
  }
  const std::shared_ptr<Account> account = AccountFor(provider, VariablesFor(provider, spec));
  const std::string name = rentals_.prefix() + RandomHex(6);
  const auto lease =
      std::make_shared<Lease>(rentals_, account, name, LeaseRecord{account->name(), spec.folder});
  lease->Claim();
  rentals_.leases[name] = lease;
  return std::make_unique<ProviderBox>(rentals_.loop, lease, std::move(order), std::move(spec),
                                       std::move(events));
}

std::unique_ptr<sandbox::Box> ProviderBackend::Adopt(sandbox::LifeSpec spec,
                                                     sandbox::BoxEvents events) {
  const std::shared_ptr<Lease> lease = LeaseOf(spec.folder);
  lease->Adopt();
  spec.agent.sandbox = topologies::SandboxKind::kProvider;
  return std::make_unique<ProviderBox>(rentals_.loop, lease, std::nullopt, std::move(spec),
                                       std::move(events));
}

Task<Result<void>> ProviderBackend::Reap(fs::path life_folder) {
  const std::shared_ptr<Lease> lease = LeaseOf(life_folder);
  if (lease) co_await lease->DestroyWithinPatience();
  const auto remove = [life_folder] { return RemoveTree(life_folder); };
  co_return co_await rentals_.loop.Offload(remove);
}

Task<std::vector<std::string>> ProviderBackend::Sweep(Providers providers) {
  std::vector<std::shared_ptr<Account>> accounts;
  std::vector<Promise<Result<void>>> sweeps;
  for (const auto& [name, account] : rentals_.accounts) {
    const Provider& provider = account->provider();
    if (std::ranges::none_of(providers, [&](const auto& one) { return one.second == provider; })) {
      continue;
    }
    accounts.push_back(account);
    sweeps.push_back(account->Sweep());
  }
  Timer patience(rentals_.loop);
  patience.Set(kDestroyPatience, [sweeps] {
    for (const auto& sweep : sweeps) sweep.Set(Error{Code::kTimeout, "it is slow to answer"});
  });
  co_await rentals_.loop.Yield();
  std::vector<std::string> lines;
  for (size_t i = 0; i < sweeps.size(); ++i) {
    const Result<void> swept = co_await sweeps[i];
    if (swept || !accounts[i]->HasAbandoned()) continue;
    lines.push_back(Format("{} still has boxes, which the broker will try again to destroy: {}",
                           accounts[i]->provider().kind, swept.error().message));
  }
  co_return lines;
}

}  // namespace bulkhead::providers
