#include "broker/sandboxes/providers/lease.h"

#include <csignal>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/process.h"
#include "base/units.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {
namespace {

// A create whose answer is lost is repeated, with the same name.
constexpr int kMostCreates = 3;
constexpr int kRenewalsPerLifetime = 3;
constexpr Duration kRenewalRetry = std::chrono::seconds(10);
// In place of kDestroyPatience, for a provider that has just been found down.
constexpr Duration kRefusedPatience = std::chrono::seconds(1);

fs::path RecordIn(const fs::path& folder) { return folder / "record"; }
fs::path StateIn(const fs::path& folder) { return folder / "state"; }  // The provider's own.
fs::path CreatorIn(const fs::path& folder) { return folder / "creator"; }

int64_t LifetimeOf(const Provider& provider) {
  return std::chrono::ceil<std::chrono::seconds>(provider.lifetime).count();
}

}  // namespace

Result<LeaseRecord> LeaseRecord::Read(const fs::path& lease_folder) {
  BH_ASSIGN(const std::string packed, ReadFile(RecordIn(lease_folder), 16 * kMiB));
  return wire::Decode<LeaseRecord>(packed);
}

std::string BoxNamedBy(const fs::path& life_folder) {
  const Result<std::string> name = ReadFile(sandbox::LifeFolder{life_folder}.box(), kKiB);
  return name ? *name : "";
}

Lease::Lease(Rentals& rentals, std::shared_ptr<Account> account, std::string name,
             LeaseRecord record)
    : rentals_(rentals),
      account_(std::move(account)),
      name_(std::move(name)),
      record_(std::move(record)) {}

std::shared_ptr<Lease> Lease::OfStray(Rentals& rentals, std::shared_ptr<Account> account,
                                      std::string name) {
  auto lease = std::make_shared<Lease>(rentals, std::move(account), std::move(name), LeaseRecord());
  lease->doomed_.Set();
  static_cast<void>(MakeFolders(StateIn(lease->folder())));  // A provider must do without.
  return lease;
}

Duration Lease::Age() const {
  if (!record_.made_at) return {};
  return std::max(doomed_at_.value_or(Now()) - *record_.made_at, Duration());
}

bool Lease::IsAbandoned() const {
  return doomed_.is_set() || (!is_claimed_ && BoxNamedBy(record_.life) != name_);
}

void Lease::Claim() {
  is_claimed_ = true;
  may_exist_ = false;
}

Promise<Result<void>> Lease::Store(sandbox::LifeSpec spec, std::string image) {
  return rentals_.tasks.Start(Write(std::move(spec), std::move(image)));
}

Task<Result<void>> Lease::Write(sandbox::LifeSpec spec, std::string image) {
  const std::shared_ptr<Lease> self = shared_from_this();
  const Semaphore::Permit turn = co_await changing_.Acquire();
  const auto write = [spec, image, name = name_, folder = folder(), record = record_,
                      store_account = account_->Use(),
                      agentlink = rentals_.programs / "agentlink"]() -> Result<VerbFields> {
    BH_TRY(MakeFolders(StateIn(folder)));
    BH_TRY(store_account());
    // The account is synced, and finds the box by `list` should a power cut take these.
    BH_TRY(ReplaceFile(RecordIn(folder), wire::Encode(record), /*sync=*/false));
    BH_TRY(ReplaceFile(sandbox::LifeFolder{spec.folder}.box(), name, /*sync=*/false));
    return OrderFor(spec, image, agentlink);
  };
  BH_CO_ASSIGN(order_, co_await rentals_.loop.Offload(write));
  co_return Result<void>();
}

void Lease::Recover() {
  if (record_.inside) return;
  is_gone_ = true;
  const std::optional<ProcessId> creator = sandbox::ReadProcessId(CreatorIn(folder()));
  if (!creator) return;
  if (creator->pid > 1 && IdentifyProcess(creator->pid) == creator) kill(-creator->pid, SIGKILL);
  account_->NoteDoubt();
}

void Lease::Adopt() {
  if (!std::exchange(is_claimed_, true) && record_.inside) rentals_.tasks.Spawn(KeepRenewing({}));
}

Task<ProviderOutcome> Lease::Run(std::string verb, ProviderCallOptions options, VerbFields fields) {
  fields.box = name_;
  fields.state = StateIn(folder()).native();
  if (record_.inside) {
    fields.run = record_.inside->run;
    fields.programs = record_.inside->programs;
  }
  return account_->Run(std::move(verb), std::move(options), std::move(fields));
}

Promise<Result<Fd>> Lease::Connect() {
  Promise<Result<Fd>> stream;
  rentals_.tasks.Spawn(Attach(stream));
  return stream;
}

Task<> Lease::Attach(Promise<Result<Fd>> stream) {
  const std::shared_ptr<Lease> self = shared_from_this();
  // The last stream's program ends first, since it may say that the box is gone.
  detach_.Set();
  const Semaphore::Permit attached = co_await attaching_.Acquire();
  detach_.Reset();
  while (!is_over()) {
    if (record_.paused) {
      co_await changed_.Wait();
      continue;
    }
    const Semaphore::Permit turn = co_await changing_.Acquire();
    if (is_over() || record_.paused) continue;
    if (record_.inside) break;
    co_await Create();
  }
  if (is_over()) {
    co_return stream.Set(Error{Code::kGone, failure_ ? failure_->message : "its box is gone"});
  }
  const ProviderCallOptions options{.cancel = &detach_, .on_stream = stream};
  const ProviderOutcome outcome = co_await Run("attach", options);
  if (!outcome.printed) NoteFailure(outcome.printed.error());
  stream.Set(outcome.printed ? Cancelled() : outcome.printed.error());  // If it gave no stream.
}

Task<> Lease::Create() {
  VerbFields fields = order_;
  fields.lifetime_s = LifetimeOf(account_->provider());
  ProviderCallOptions options{.timeout = account_->provider().start_timeout, .cancel = &doomed_};
  options.spawned = [file = CreatorIn(folder())](pid_t pid) {
    if (const auto id = IdentifyProcess(pid)) static_cast<void>(sandbox::WriteProcessId(file, *id));
  };
  for (int attempt = 1; !is_gone_; ++attempt) {
    const auto began = std::chrono::steady_clock::now();
    const ProviderOutcome outcome = co_await Run("create", options, fields);
    may_exist_ |= outcome.has_started;
    Result<BoxPaths> inside =
        outcome.printed ? ReadInside(*outcome.printed) : outcome.printed.error();
    if (inside) {
      record_.inside = std::move(*inside);
      record_.made_at = Now();
      order_ = {};
      Save();
      // The lifetime has run since some moment of the create, which may have been long.
      const auto spent = std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - began);
      co_return rentals_.tasks.Spawn(KeepRenewing(RenewalInterval() - spent));
    }
    const bool is_lost = inside.error().code == Code::kDead;
    if (is_lost && attempt < kMostCreates) continue;
    if (outcome.has_started && (is_lost || outcome.was_stopped || IsDown(inside.error()))) {
      account_->NoteDoubt();
    }
    is_gone_ = true;
    NoteFailure(inside.error());
  }
}

Promise<Result<void>> Lease::SetPaused(bool paused) {
  return rentals_.tasks.Start(ChangeState(paused));
}

Task<Result<void>> Lease::ChangeState(bool paused) {
  const std::shared_ptr<Lease> self = shared_from_this();
  const Semaphore::Permit turn = co_await changing_.Acquire();
  if (is_over()) co_return Result<void>();  // A life that is ending needs neither.
  if (paused) {
    record_.paused = true;
    Save();
  }
  const std::string verb = paused ? "pause" : "resume";
  const ProviderCallOptions options{.cancel = &doomed_};
  const ProviderOutcome outcome = co_await Run(verb, options);
  if (!outcome.printed) NoteFailure(outcome.printed.error());
  // After a failure either way the box is taken to run, so that its silence counts against it.
  if (!paused || !outcome.printed) {
    record_.paused = false;
    Save();
    changed_.NotifyAll();
  }
  if (outcome.printed || doomed_.is_set()) co_return Result<void>();
  co_return outcome.printed.error();
}

Duration Lease::RenewalInterval() const {
  return account_->provider().lifetime / kRenewalsPerLifetime;
}

Task<> Lease::KeepRenewing(Duration delay) {
  const std::shared_ptr<Lease> self = shared_from_this();
  const VerbFields fields{.lifetime_s = LifetimeOf(account_->provider())};
  const ProviderCallOptions options{.cancel = &doomed_};
  while (true) {
    co_await Unless(doomed_, rentals_.loop.Sleep(delay));
    if (doomed_.is_set()) co_return;
    const ProviderOutcome outcome = co_await Run("renew", options, fields);
    if (!outcome.printed) NoteFailure(outcome.printed.error());
    if (is_over()) co_return;
    delay = RenewalInterval();
    if (outcome.printed) continue;
    rentals_.report(Format("cannot renew {}: {}", name_, outcome.printed.error().message));
    delay = std::min(delay, kRenewalRetry);
  }
}

Promise<Result<void>> Lease::Destroy() {
  Promise<Result<void>> destroyed = destroyers_.emplace_back();
  if (destroyers_.size() == 1) rentals_.tasks.Spawn(Remove());
  return destroyed;
}

Task<> Lease::DestroyWithinPatience() {
  const Promise<Result<void>> destroyed = Destroy();
  Timer patience(rentals_.loop);
  patience.Set(is_refused() ? kRefusedPatience : kDestroyPatience,
               [destroyed] { destroyed.Set(Cancelled()); });
  static_cast<void>(co_await destroyed);
}

Task<> Lease::Remove() {
  const std::shared_ptr<Lease> self = shared_from_this();
  if (!doomed_at_) doomed_at_ = Now();
  doomed_.Set();
  detach_.Set();
  co_await rentals_.loop.Yield();
  changed_.NotifyAll();
  const Semaphore::Permit turn = co_await changing_.Acquire();
  Result<void> result;
  if (may_exist_) {
    const ProviderOutcome outcome = co_await Run("destroy");
    if (!outcome.printed && outcome.printed.error().code != Code::kGone) {
      result = outcome.printed.error();
    }
  }
  // While a provider is down, each start would leave a lease. `list` finds such a box by itself.
  std::error_code ignored;
  if (result || (is_refused() && fs::is_empty(StateIn(folder()), ignored))) Forget();
  if (!result) account_->SweepSoon();
  for (const auto& destroyer : std::exchange(destroyers_, {})) destroyer.Set(result);
}

void Lease::Forget() {
  may_exist_ = false;
  rentals_.loop.Offload([folder = folder()] { static_cast<void>(RemoveTree(folder)); });
  rentals_.leases.erase(name_);
}

// If the disk refuses the record, the life goes on, and is lost only should the broker end too.
void Lease::Save() {
  const Result<void> saved = ReplaceFile(RecordIn(folder()), wire::Encode(record_), /*sync=*/false);
  if (!saved) rentals_.report(saved.error().message);
}

void Lease::NoteFailure(const Error& error) {
  if (error.code == Code::kCancelled) return;
  failure_ = error;
  if (error.code != Code::kGone) return;
  is_gone_ = true;
  detach_.Set();
  changed_.NotifyAll();
}

}  // namespace bulkhead::providers
