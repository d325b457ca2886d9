#include "broker/sandboxes/providers/lease.h"

#include <csignal>
#include <sstream>

#include "base/format.h"
#include "base/process.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {
namespace {

namespace fs = std::filesystem;

// A create whose answer is lost is repeated, with the same name.
constexpr int kMostCreates = 3;
constexpr int kRenewalsPerLifetime = 3;
constexpr Duration kRenewalRetry = std::chrono::seconds(10);

fs::path RecordIn(const fs::path& folder) { return folder / "record"; }
fs::path StateIn(const fs::path& folder) { return folder / "state"; }  // The provider's own.
fs::path CreatorIn(const fs::path& folder) { return folder / "creator"; }
fs::path NameIn(const fs::path& life_folder) { return life_folder / "box"; }

std::pair<std::string, std::string> LifetimeOf(const Provider& provider) {
  const auto lifetime = std::chrono::ceil<std::chrono::seconds>(provider.lifetime);
  return {"lifetime_s", JsonSeconds(lifetime)};
}

Result<void> MakeStateFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(StateIn(folder), error);
  return error ? SystemError(error.value(), "cannot create " + folder.native()) : Result<void>();
}

}  // namespace

Lease::Lease(LeaseFiles& ledger, Account::Leases& leases, std::shared_ptr<Account> account,
             std::string name, Record record)
    : ledger_(ledger),
      leases_(leases),
      account_(std::move(account)),
      name_(std::move(name)),
      record_(std::move(record)) {}

std::shared_ptr<Lease> Lease::OfStray(LeaseFiles& ledger, Account::Leases& leases,
                                      std::shared_ptr<Account> account, std::string name) {
  auto lease =
      std::make_shared<Lease>(ledger, leases, std::move(account), std::move(name), Record());
  lease->is_doomed_ = true;
  static_cast<void>(MakeStateFolder(lease->folder()));  // A provider must do without.
  return lease;
}

Result<Lease::Record> Lease::ReadRecord(const fs::path& folder) {
  BH_ASSIGN(const std::string packed, ReadFile(RecordIn(folder), 16 * kMiB));
  return wire::Decode<Record>(packed);
}

std::string Lease::NamedBy(const fs::path& life_folder) {
  const Result<std::string> name = ReadFile(NameIn(life_folder), kKiB);
  return name ? *name : "";
}

Duration Lease::Age() const {
  if (!record_.made_at) return {};
  return std::max(doomed_at_.value_or(Now()) - *record_.made_at, Duration());
}

bool Lease::IsAbandoned() const {
  return is_doomed_ || (!is_claimed_ && NamedBy(record_.life) != name_);
}

void Lease::Claim(std::string image) {
  is_claimed_ = true;
  may_exist_ = false;
  image_ = std::move(image);
}

void Lease::Store(const sandbox::LifeSpec& spec, Done done) {
  is_storing_ = true;
  const auto store = [this, spec, record = record_, store_account = account_->Use(),
                      agentlink = ledger_.programs / "agentlink"]() -> Result<JsonFields> {
    BH_TRY(MakeStateFolder(folder()));
    BH_TRY(store_account());
    // The account is synced, and finds the box by `list` should a power cut take these.
    BH_TRY(ReplaceFile(RecordIn(folder()), wire::Encode(record), /*sync=*/false));
    BH_TRY(ReplaceFile(NameIn(spec.folder), name_, /*sync=*/false));
    return OrderFor(spec, image_, agentlink);
  };
  const auto order = std::make_shared<Result<JsonFields>>(JsonFields());
  ledger_.loop.Offload([order, store] { *order = store(); },
                       [this, self = shared_from_this(), order, done = std::move(done)] {
                         is_storing_ = false;
                         if (*order) order_ = std::move(**order);
                         done(*order ? Result<void>() : order->error());
                         Advance();
                       });
}

void Lease::Recover() {
  if (record_.inside) return;
  is_gone_ = true;
  const Result<std::string> text = ReadFile(CreatorIn(folder()), kKiB);
  ProcessId creator;
  if (!text || !(std::istringstream(*text) >> creator.pid >> creator.birth)) return;
  if (creator.pid > 1 && IdentifyProcess(creator.pid) == creator) kill(-creator.pid, SIGKILL);
  account_->NoteDoubt();
}

void Lease::Adopt() {
  if (!std::exchange(is_claimed_, true) && record_.inside) Renew();
}

void Lease::Connect(std::function<void(Result<Fd>)> done) {
  connecting_ = std::move(done);
  // Its end, which may say that the box is gone, leads on.
  attach_ ? attach_->Cancel() : Advance();
}

void Lease::SetPaused(bool paused, Done done) {
  pauses_.emplace_back(paused, std::move(done));
  Advance();
}

void Lease::Destroy(Done done) {
  destroying_.push_back(std::move(done));
  if (!doomed_at_) {
    doomed_at_ = Now();
    is_doomed_ = true;
    next_renewal_.Cancel();
    for (const auto& call : {change_, attach_, renew_}) {
      if (call) call->Cancel();
    }
  }
  Advance();
}

void Lease::Forget() {
  may_exist_ = false;
  leases_.erase(name_);
  ledger_.loop.Offload([folder = folder()] { static_cast<void>(sandbox::RemoveTree(folder)); },
                       [] {});
}

std::shared_ptr<ProviderCall> Lease::Run(std::string verb, JsonFields fields,
                                         ProviderCall::Options options) {
  fields.emplace_back("box", JsonText(name_));
  fields.emplace_back("state", JsonText(StateIn(folder()).native()));
  if (record_.inside) {
    fields.emplace_back("run", JsonText(record_.inside->run));
    fields.emplace_back("programs", JsonText(record_.inside->programs));
  }
  options.done = [self = shared_from_this(),
                  done = std::move(options.done)](Result<std::string> outcome) {
    done(std::move(outcome));
    self->Advance();
  };
  return account_->Run(std::move(verb), fields, std::move(options));
}

// If the disk refuses it, the life goes on, and is lost only should the broker end too.
void Lease::Save() {
  const Result<void> saved = ReplaceFile(RecordIn(folder()), wire::Encode(record_), /*sync=*/false);
  if (!saved) ledger_.report(saved.error().message);
}

// Starts whatever is wanted and can be done now.
void Lease::Advance() {
  if (is_gone_ || is_doomed_) {
    const Error gone{Code::kGone, failure_ ? failure_->message : "its box is gone"};
    if (connecting_) {
      ledger_.loop.Post([done = std::exchange(connecting_, nullptr), gone] { done(gone); });
    }
    // A life that is ending needs neither.
    for (auto& [paused, done] : change_ ? decltype(pauses_)() : std::exchange(pauses_, {})) {
      ledger_.loop.Post([done = std::move(done)] { done({}); });
    }
  }
  if (change_ || is_storing_) return;
  if (!destroying_.empty()) return Remove();
  if (is_gone_ || is_doomed_) return;
  if (!record_.inside) return connecting_ ? Create() : void();
  if (!pauses_.empty()) return ChangeState();
  if (connecting_ && !attach_ && !record_.paused) Attach();
}

void Lease::Create() {
  JsonFields fields = order_;
  fields.push_back(LifetimeOf(account_->provider()));
  const auto note_creator = [file = CreatorIn(folder())](pid_t pid) {
    const std::optional<ProcessId> id = IdentifyProcess(pid);
    if (id) static_cast<void>(ReplaceFile(file, Format("{} {}\n", id->pid, id->birth), false));
  };
  const auto done = [this](const Result<std::string>& printed) {
    const std::shared_ptr<ProviderCall> call = std::exchange(change_, nullptr);
    may_exist_ |= call->is_started();
    Result<BoxPaths> inside = printed ? ReadInside(*printed) : printed.error();
    if (inside) {
      record_.inside = std::move(*inside);
      record_.made_at = Now();
      order_.clear();
      Save();
      if (is_doomed_) return;
      // The lifetime has run since some moment of the create, which may have been long.
      const Duration due =
          RenewalInterval() -
          std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - create_began_);
      return next_renewal_.Set(std::max(due, Duration()), [this] { Renew(); });
    }
    const bool is_lost = inside.error().code == Code::kDead;
    if (is_lost && ++creates_ < kMostCreates) return;
    if (call->is_started() && (is_lost || call->is_stopped() || IsDown(inside.error()))) {
      account_->NoteDoubt();
    }
    is_gone_ = true;
    NoteFailure(inside.error());
  };
  create_began_ = std::chrono::steady_clock::now();
  change_ = Run("create", std::move(fields),
                {.invocation = {.spawned = note_creator},
                 .timeout = account_->provider().start_timeout,
                 .done = done});
}

void Lease::Attach() {
  const auto answer = [this](Result<Fd> stream) {
    if (connecting_) std::exchange(connecting_, nullptr)(std::move(stream));
  };
  const auto has_streamed = std::make_shared<bool>(false);
  attach_ = Run("attach", {},
                {.on_stream =
                     [answer, has_streamed](Fd stream) {
                       *has_streamed = true;
                       answer(std::move(stream));
                     },
                 .done =
                     [this, answer, has_streamed](const Result<std::string>& outcome) {
                       attach_.reset();
                       if (outcome) return;
                       NoteFailure(outcome.error());
                       if (!*has_streamed) answer(outcome.error());
                     }});
}

void Lease::ChangeState() {
  const bool paused = pauses_.front().first;
  if (paused) {
    record_.paused = true;
    Save();
  }
  const auto done = [this, paused](const Result<std::string>& outcome) {
    change_.reset();
    if (!outcome) NoteFailure(outcome.error());
    // After a failure either way it is taken to run, so that its silence counts against it.
    if (!paused || !outcome) {
      record_.paused = false;
      Save();
    }
    const Done tell = std::move(pauses_.front().second);
    pauses_.pop_front();
    tell(outcome || is_doomed_ ? Result<void>() : outcome.error());
  };
  change_ = Run(paused ? "pause" : "resume", {}, {.done = done});
}

Duration Lease::RenewalInterval() const {
  return account_->provider().lifetime / kRenewalsPerLifetime;
}

void Lease::Renew() {
  const auto done = [this](const Result<std::string>& outcome) {
    renew_.reset();
    if (!outcome) NoteFailure(outcome.error());
    if (is_gone_ || is_doomed_) return;
    if (!outcome) ledger_.report(Format("cannot renew {}: {}", name_, outcome.error().message));
    next_renewal_.Set(outcome ? RenewalInterval() : std::min(RenewalInterval(), kRenewalRetry),
                      [this] { Renew(); });
  };
  renew_ = Run("renew", {LifetimeOf(account_->provider())}, {.done = done});
}

void Lease::Remove() {
  if (may_exist_) {
    change_ = Run("destroy", {}, {.done = [this](const auto& outcome) { NoteRemoval(outcome); }});
    return;
  }
  ledger_.loop.Post([self = shared_from_this()] { self->NoteRemoval(std::string()); });
}

void Lease::NoteRemoval(const Result<std::string>& outcome) {
  change_.reset();
  const bool is_removed = outcome || outcome.error().code == Code::kGone;
  // While a provider is down, each start would leave a lease. `list` finds such a box by itself.
  std::error_code ignored;
  if (is_removed || (is_refused() && fs::is_empty(StateIn(folder()), ignored))) Forget();
  if (!is_removed) account_->SweepSoon();
  for (const Done& done : std::exchange(destroying_, {})) {
    if (done) done(is_removed ? Result<void>() : outcome.error());
  }
}

void Lease::NoteFailure(const Error& error) {
  if (error.code == Code::kCancelled) return;
  failure_ = error;
  if (error.code != Code::kGone) return;
  is_gone_ = true;
  if (attach_) attach_->Cancel();
}

}  // namespace bulkhead::providers
