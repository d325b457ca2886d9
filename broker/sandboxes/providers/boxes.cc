#include "broker/sandboxes/providers/boxes.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/providers/box_enclosure.h"
#include "broker/sandboxes/providers/catalog.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {
namespace {

namespace fs = std::filesystem;

// For how long the end of a life, and then that of its session, wait for a provider.
constexpr Duration kDestroyPatience = std::chrono::seconds(30);
// The same for one that has just been found down.
constexpr Duration kRefusedPatience = std::chrono::seconds(1);

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    entries.push_back(next->path());
  }
  return entries;
}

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

class LeasedBox final : public sandbox::Box {
 public:
  LeasedBox(Loop& loop, std::shared_ptr<Lease> lease) : lease_(std::move(lease)), patience_(loop) {}

  void Connect(std::function<void(Result<Fd>)> done) override {
    lease_->Connect([alive = std::weak_ptr(alive_), done = std::move(done)](Result<Fd> stream) {
      if (!alive.expired()) done(std::move(stream));
    });
  }

  std::optional<int32_t> pid() const override { return std::nullopt; }
  bool paused() const override { return lease_->record().paused; }

  sandbox::Remote remote() const override {
    const BoxPaths inside = lease_->record().inside.value_or(BoxPaths());
    return {inside.run,  inside.programs, inside.workspace,
            inside.home, inside.env,      lease_->account().provider().grace};
  }

  // If the provider cannot be reached the life still ends, and the box is left to the sweeps.
  void Destroy() override {
    if (std::exchange(destroying_, true)) return;
    patience_.Set(lease_->is_refused() ? kRefusedPatience : kDestroyPatience, [this] { Gone(); });
    lease_->Destroy([this, alive = std::weak_ptr(alive_)](const Result<void>& /*destroyed*/) {
      if (!alive.expired()) Gone();
    });
  }

  void WhenGone(std::function<void()> gone) override { gone_ = std::move(gone); }

  std::string ExplainFailure() const override {
    const std::optional<Error>& failure = lease_->failure();
    return Format("{}: {}", lease_->account().provider().kind,
                  failure ? failure->message : "its box ended before its supervisor answered");
  }

 private:
  void Gone() {
    patience_.Cancel();
    if (gone_) std::exchange(gone_, nullptr)();
  }

  std::shared_ptr<Lease> lease_;
  Timer patience_;
  bool destroying_ = false;
  std::function<void()> gone_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

struct Boxes::State {
  std::shared_ptr<Account> AddAccount(const std::string& name, Account::Record record) {
    return accounts[name] = std::make_shared<Account>(ledger, leases, name, std::move(record),
                                                      [this, name] { accounts.erase(name); });
  }

  std::shared_ptr<Account> AccountFor(const Choice& choice) {
    for (const auto& [name, account] : accounts) {
      if (account->provider() == choice.provider && account->env() == choice.env) return account;
    }
    return AddAccount(RandomHex(8), {choice.provider, choice.env, Now()});
  }

  std::shared_ptr<Lease> LeaseOf(const fs::path& life_folder) const {
    const auto found = leases.empty() ? leases.end() : leases.find(Lease::NamedBy(life_folder));
    return found == leases.end() ? nullptr : found->second;
  }

  void LoadAccount(const fs::path& file) {
    if (file.has_extension()) return void(unlink(file.c_str()));  // It was half written.
    const Result<std::string> packed = ReadFile(file, 16 * kMiB);
    auto record = packed ? wire::Decode<Account::Record>(*packed) : packed.error();
    if (record) return void(AddAccount(file.filename(), std::move(*record)));
    ledger.report(Format("cannot read {}, so its boxes are left to expire", file.native()));
  }

  // One without a record was never made, or is found again by `list`.
  void LoadLease(const fs::path& folder) {
    const Result<Lease::Record> record = Lease::ReadRecord(folder);
    const auto account = record ? accounts.find(record->account) : accounts.end();
    if (account == accounts.end()) return void(sandbox::RemoveTree(folder));
    const std::string name = folder.filename();
    leases[name] = std::make_shared<Lease>(ledger, leases, account->second, name, *record);
    leases[name]->Recover();
  }

  LeaseFiles ledger;
  std::map<std::string, std::shared_ptr<Account>> accounts;
  Account::Leases leases;
  std::map<fs::path, std::weak_ptr<Lease>> enclosed;  // By the life's folder, until Create.
};

Boxes::Boxes(Loop& loop, const fs::path& home, std::function<void(const std::string&)> report)
    : state_(std::make_unique<State>(
          State{{loop, home / "boxes", OwnPrograms(), std::move(report)}})) {}

Boxes::~Boxes() = default;

Result<void> Boxes::Load() {
  LeaseFiles& ledger = state_->ledger;
  std::error_code error;
  fs::create_directories(ledger.accounts(), error);
  if (error) return SystemError(error.value(), "cannot create " + ledger.accounts().native());
  BH_ASSIGN(ledger.owner, OwnerOf(ledger.folder));
  for (const fs::path& file : EntriesOf(ledger.accounts())) state_->LoadAccount(file);
  for (const fs::path& folder : EntriesOf(ledger.leases())) state_->LoadLease(folder);
  for (const auto& [name, account] : state_->accounts) account->Sweep(nullptr);
  return {};
}

const std::string& Boxes::owner() const { return state_->ledger.owner; }

std::unique_ptr<BoxEnclosure> Boxes::Enclose(const sandbox::LifeSpec& spec, const Choice& choice,
                                             cgroups::EnclosureEvents events) {
  const std::shared_ptr<Account> account = state_->AccountFor(choice);
  const std::string name = state_->ledger.prefix() + RandomHex(6);
  const auto lease = std::make_shared<Lease>(state_->ledger, state_->leases, account, name,
                                             Lease::Record{account->name(), spec.folder});
  lease->Claim(choice.image);
  state_->leases[name] = lease;
  std::erase_if(state_->enclosed, [](const auto& entry) { return entry.second.expired(); });
  state_->enclosed[spec.folder] = lease;
  return EncloseLease(state_->ledger.loop, lease, spec.agent, std::move(events));
}

std::unique_ptr<BoxEnclosure> Boxes::Reclaim(const sandbox::LifeSpec& spec,
                                             cgroups::EnclosureEvents events) {
  const std::shared_ptr<Lease> lease = state_->LeaseOf(spec.folder);
  if (!lease) return nullptr;
  lease->Adopt();
  return EncloseLease(state_->ledger.loop, lease, spec.agent, std::move(events));
}

void Boxes::Sweep(const Providers& providers, std::function<void(std::vector<std::string>)> done) {
  struct Waiting {
    void Tell() {
      patience.Cancel();
      std::vector<std::string> lines;
      for (const auto& [account, why] : unswept) {
        if (!account->HasAbandoned()) continue;
        lines.push_back(Format("{} still has boxes, which the broker will try again to destroy: {}",
                               account->provider().kind, why));
      }
      if (done) std::exchange(done, nullptr)(std::move(lines));
    }

    Timer patience;
    std::function<void(std::vector<std::string>)> done;
    std::map<std::shared_ptr<Account>, std::string> unswept;
    size_t left = 0;
  };
  const std::shared_ptr<Waiting> waiting(new Waiting{Timer(state_->ledger.loop), std::move(done)});
  for (const auto& [name, account] : state_->accounts) {
    const Provider& provider = account->provider();
    if (std::ranges::none_of(providers, [&](const auto& one) { return one.second == provider; })) {
      continue;
    }
    waiting->unswept[account] = "it is slow to answer";
    ++waiting->left;
    account->Sweep([waiting, account = account](const Result<void>& swept) {
      swept ? void(waiting->unswept.erase(account))
            : void(waiting->unswept[account] = swept.error().message);
      if (--waiting->left == 0) waiting->Tell();
    });
  }
  if (waiting->left == 0) return state_->ledger.loop.Post([waiting] { waiting->Tell(); });
  waiting->patience.Set(kDestroyPatience, [raw = waiting.get()] { raw->Tell(); });
}

bool Boxes::busy() const {
  return std::ranges::any_of(state_->leases,
                             [](const auto& entry) { return entry.second->IsAbandoned(); });
}

void Boxes::Create(const sandbox::LifeSpec& spec,
                   std::function<void(Result<std::unique_ptr<sandbox::Box>>)> done) {
  const auto entry = state_->enclosed.extract(spec.folder);
  const std::shared_ptr<Lease> lease = entry ? entry.mapped().lock() : nullptr;
  BH_CHECK(lease != nullptr);
  lease->Store(spec, [&loop = state_->ledger.loop, lease, done = std::move(done)](auto stored) {
    if (!stored) return done(stored.error());
    done(std::make_unique<LeasedBox>(loop, lease));
  });
}

void Boxes::Adopt(const sandbox::LifeFolder& folder,
                  std::function<void(std::unique_ptr<sandbox::Box>)> done) {
  Loop& loop = state_->ledger.loop;
  loop.Post([&loop, lease = state_->LeaseOf(folder.path), done = std::move(done)] {
    done(lease ? std::make_unique<LeasedBox>(loop, lease) : nullptr);
  });
}

}  // namespace bulkhead::providers
