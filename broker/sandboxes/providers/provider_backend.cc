#include "broker/sandboxes/providers/provider_backend.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/link/supervised_box.h"
#include "broker/sandboxes/providers/catalog.h"
#include "broker/sandboxes/providers/lease.h"
#include "broker/sandboxes/providers/reconnector.h"
#include "broker/sandboxes/providers/volume_transfer.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::providers {
namespace {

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

using sandbox::Cause;
using sandbox::Ending;

// One box that is rented from a provider. It shares no files with the broker and its stream may
// break, so the link carries the agent's socket, and the volume there and back.
class ProviderBox final : public sandbox::SupervisedBox {
 public:
  // What a new box needs besides its spec.
  struct BoxOrder {
    fs::path home;      // $BULKHEAD_HOME.
    std::string image;  // A registry's, if the provider is to fetch it.
  };

  // Without an order, it adopts the lease's box.
  ProviderBox(Loop& loop, std::shared_ptr<Lease> lease, std::optional<BoxOrder> order,
              sandbox::LifeSpec spec, sandbox::BoxEvents events)
      : SupervisedBox(loop, std::move(spec), std::move(events), !order, lease->record().paused),
        lease_(std::move(lease)) {
    tasks_.Spawn(Live(std::move(order)));
  }

  // The provider keeps the limits, and has no meters that can be read.
  sandbox::BoxAbilities abilities() const override {
    return {.pauses = provider().pauses, .shares_volume = false, .measures_cpu = false};
  }

  sandbox::BoxStatus status() const override {
    return {.kind = provider().kind, .name = lease_->name(), .rented_for = lease_->Age()};
  }

  Promise<sandbox::BoxUsage> Measure() override { return Supplied(sandbox::BoxUsage()); }
  Promise<sandbox::BoxUsage> MeasureCpu() override { return Measure(); }
  Promise<bool> CheckLimits() override { return Supplied(false); }

 private:
  const Provider& provider() const { return lease_->account().provider(); }

  void OnStreamEnded() override { reconnector_->Reattach("the stream ended"); }

  bool KeepsVolume() const {
    return !spec_.agent.fresh || spec_.agent.keep != topologies::Keep::kNever;
  }

  Task<> Live(std::optional<BoxOrder> order) {
    if (order) {
      co_await Unless(concluded_, PlaceOrder(*order));
    } else {
      ConcludeFromFolder();
      if (is_paused()) tasks_.Spawn(ReportStartedIfPaused());
    }
    if (!ending_) Connect();
    co_await concluded_.Wait();

    // The provider of a box that is cut off may be as far out of reach, and the agent's work must
    // not wait for that. The life's folder then still names the box, for Reap.
    if (is_cut_off_) {
      lease_->Destroy();
    } else {
      co_await lease_->DestroyWithinPatience();
    }
    co_await transfers_.Join();
    co_await loop_.Yield();
    CloseLink();
    reconnector_.reset();
    if (!is_cut_off_) folder_.Tidy();
    Ending ending = *ending_;
    if (lease_->is_refused()) ending.refusal = lease_->failure()->message;
    ReportEnded(ending);
  }

  Task<> PlaceOrder(BoxOrder order) {
    const auto prepare = [spec = spec_, home = order.home]() -> Result<sandbox::SeedDelivery> {
      BH_TRY(topologies::CheckFit(spec.agent, home));
      BH_TRY(sandbox::PrepareAgentSocket(spec.folder));
      return sandbox::PrepareSeed(spec);
    };
    const Result<sandbox::SeedDelivery> seed = co_await loop_.Offload(prepare);
    if (is_killed_) co_return Conclude({Cause::kKilled});
    if (!seed) co_return Conclude({Cause::kNoSandbox, 0, seed.error().message});
    UseSeed(*seed);
    const Result<void> stored = co_await lease_->Store(spec_, order.image);
    if (!stored) co_return Conclude({Cause::kNoSandbox, 0, stored.error().message});
    if (is_killed_) Conclude({Cause::kKilled});
  }

  // The reconnector's first stream makes the provider create the box.
  void Connect() {
    reconnector_.emplace(loop_, *lease_, link_.OpenResumable(), !is_adopted_,
                         [this](const Error& why) { OnUnreachable(why); });
  }

  // A paused box cannot say that it has started, and others wait to hear that.
  Task<> ReportStartedIfPaused() {
    co_await loop_.Yield();
    if (is_paused() && !ending_) OnRunning();
  }

  void OnHello(bool has_started) override {
    if (!is_adopted_) return transfers_.Spawn(SendVolume());
    has_started ? Greet({}) : Conclude({Cause::kNeverRan});
  }

  Task<> SendVolume() {
    const BoxPaths& inside = *lease_->record().inside;
    const Result<void> sent = co_await SendFiles(loop_, link_, spec_, inside);
    if (ending_) co_return;
    if (sent) co_return Greet(LayoutOf(spec_, inside));
    Conclude({Cause::kNoSandbox, 0, "cannot copy its files in: " + sent.error().message});
  }

  void OnAgentEnded(const Ending& ending) override {
    if (heard_) return;
    if (!KeepsVolume()) return Conclude(ending);
    // No ending is on record until the files are back, so a later broker would fetch them too.
    heard_ = ending;
    deadline_.Cancel();
    link_.EndChannels(ending.Describe());
    transfers_.Spawn(FetchVolume());
  }

  Task<> FetchVolume() {
    const BoxPaths& inside = *lease_->record().inside;
    Result<void> fetched = co_await FetchFiles(loop_, link_, spec_, inside, provider().grace);
    if (ending_) co_return;
    if (fetched) fetched = InstallFetched(spec_);
    Conclude(fetched ? *heard_ : UnheardEnding(fetched.error().message));
  }

  void OnViolation(const std::string& why) override {
    Conclude(link_.is_greeted() ? UnheardEnding(why) : Ending{Cause::kLost, 0, why});
  }

  void OnUnreachable(const Error& why) {
    if (why.code == Code::kGone) {
      return Conclude(UnheardEnding("its sandbox was killed from outside"));
    }
    if (!link_.is_greeted() && !is_adopted_) return Conclude({Cause::kNoSandbox, 0, why.message});
    is_cut_off_ = true;
    Conclude(UnheardEnding(why.message));
  }

  // For a box that has gone, or must be given up, before its volume is back.
  Ending UnheardEnding(const std::string& why) const {
    if (!link_.is_greeted() && !is_adopted_) {
      const std::optional<Error>& failure = lease_->failure();
      return {Cause::kNoSandbox, 0,
              Format("{}: {}", provider().kind,
                     failure ? failure->message : "its box ended before its supervisor answered")};
    }
    // A box that this broker never reached went while no broker ran.
    const Cause cause = link_.is_greeted() ? Cause::kLost : Cause::kInterrupted;
    Ending ending = heard_.value_or(is_killed_ ? Ending{Cause::kKilled} : Ending{cause, 0, why});
    if (KeepsVolume()) ending.lost_files = why;
    return ending;
  }

  void OnKill() override {
    if (heard_) return;
    if (!reconnector_)
      return deadline_.Set(sandbox::kStopGrace, [this] { Conclude({Cause::kKilled}); });
    if (!link_.is_greeted() && !is_adopted_) return Conclude({Cause::kKilled});  // Nothing has run.
    link_.StopAgent();
    // It has its whole grace, since its files would go with it.
    deadline_.Set(provider().grace,
                  [this] { Conclude(UnheardEnding("it did not stop within its `grace`")); });
  }

  // A provider takes its time to destroy a box, in which its clients must be given no more work.
  void OnConcluded() override {
    link_.EndTransfer();
    if (reconnector_) reconnector_->Stop();
    link_.EndChannels(ending_->Describe());
    concluded_.Set();
  }

  Task<sandbox::SupervisedBox::PauseOutcome> ApplyPause(bool paused) override {
    Result<void> result;
    if (paused && !provider().pauses) {
      result = Fail(Code::kUnsupported, "{} cannot pause", provider().kind);
    } else if (paused != is_frozen_ && (is_started() || (is_adopted_ && lease_->record().inside))) {
      result = co_await lease_->SetPaused(paused);
      if (result) is_frozen_ = paused;
    }
    co_return PauseOutcome{result, is_frozen_};
  }

  const std::shared_ptr<Lease> lease_;
  bool is_frozen_ = lease_->record().paused;  // By the provider's last word.
  bool is_cut_off_ = false;
  std::optional<Reconnector> reconnector_;
  AsyncEvent concluded_;
  TaskGroup transfers_;
  TaskGroup tasks_;
};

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
