#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "broker/sandboxes/providers/account.h"
#include "broker/sandboxes/providers/create_request.h"

namespace bulkhead::providers {

// Our hold on one box, from before it is made until the provider says that it is gone. It is in
// `leases` for that long. Every `done` runs once, later, on the loop.
class Lease : public std::enable_shared_from_this<Lease> {
 public:
  using Done = std::function<void(Result<void>)>;

  struct Record {
    std::string account;
    std::string life;  // Its folder, which names the box in turn for as long as it wants it.
    std::optional<BoxPaths> inside;
    std::optional<Instant> made_at;
    bool paused = false;  // Or being paused or resumed.

    BH_FIELDS(account, life, inside, made_at, paused)
  };

  Lease(LeaseFiles& ledger, Account::Leases& leases, std::shared_ptr<Account> account,
        std::string name, Record record);
  // For a box that the provider lists, and that nothing here knows.
  static std::shared_ptr<Lease> OfStray(LeaseFiles& ledger, Account::Leases& leases,
                                        std::shared_ptr<Account> account, std::string name);
  static Result<Record> ReadRecord(const std::filesystem::path& folder);
  // The name of the box that a life has, or nothing.
  static std::string NamedBy(const std::filesystem::path& life_folder);

  const std::string& name() const { return name_; }
  Account& account() const { return *account_; }
  const Record& record() const { return record_; }
  // The last thing that went wrong with it.
  const std::optional<Error>& failure() const { return failure_; }
  // It could not be made, because the provider is down.
  bool is_refused() const { return !record_.inside && failure_ && IsDown(*failure_); }
  Duration Age() const;
  // No life wants it.
  bool IsAbandoned() const;

  // For a new life, which ends it with Destroy whatever happens. `image` may be empty.
  void Claim(std::string image);
  // Puts it on disk, where the next broker finds it. Nothing is made before that.
  void Store(const sandbox::LifeSpec& spec, Done done);
  // After loading it: stops a create that the last broker left running.
  void Recover();
  // For a life that an earlier broker started.
  void Adopt();

  // As Box::Connect. The first call creates the box.
  void Connect(std::function<void(Result<Fd>)> done);
  void SetPaused(bool paused, Done done);
  // One attempt. If it fails, the account's sweeps go on trying. `done` may be empty.
  void Destroy(Done done);
  void Forget();

 private:
  static bool IsDown(const Error& error) { return error.code == Code::kUnavailable; }

  std::filesystem::path folder() const { return ledger_.leases() / name_; }
  std::shared_ptr<ProviderCall> Run(std::string verb, JsonFields fields,
                                    ProviderCall::Options options);
  void Save();
  void Advance();
  void Create();
  void Attach();
  void ChangeState();
  Duration RenewalInterval() const;
  void Renew();
  void Remove();
  void NoteRemoval(const Result<std::string>& outcome);
  void NoteFailure(const Error& error);

  LeaseFiles& ledger_;
  Account::Leases& leases_;
  const std::shared_ptr<Account> account_;
  const std::string name_;
  Record record_;
  std::string image_;
  JsonFields order_;  // Until it is made, and only for the broker that stored it.

  bool is_claimed_ = false;
  bool is_storing_ = false;
  bool may_exist_ = true;
  bool is_gone_ = false;    // Or will never be made.
  bool is_doomed_ = false;  // No life will use it again.
  std::optional<Instant> doomed_at_;
  int creates_ = 0;
  std::chrono::steady_clock::time_point create_began_;
  std::optional<Error> failure_;

  std::shared_ptr<ProviderCall> change_;  // A create, pause, resume or destroy: one at a time.
  std::shared_ptr<ProviderCall> attach_;
  std::shared_ptr<ProviderCall> renew_;
  Timer next_renewal_{ledger_.loop};
  std::function<void(Result<Fd>)> connecting_;
  std::deque<std::pair<bool, Done>> pauses_;
  std::vector<Done> destroying_;
};

}  // namespace bulkhead::providers
