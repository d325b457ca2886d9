#pragma once

// The broker's hold on one box of a provider's, from before the box is made until the provider says
// that it is gone. The lease is in Rentals::leases for that long.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/sandboxes/providers/account.h"
#include "broker/sandboxes/providers/create_request.h"

namespace bulkhead::providers {

struct LeaseRecord {
  static Result<LeaseRecord> Read(const fs::path& lease_folder);

  std::string account;
  std::string life;  // The life's folder, which names the box in turn for as long as it wants it.
  std::optional<BoxPaths> inside;  // Once the box is made.
  std::optional<Instant> made_at;
  bool paused = false;  // Or being paused or resumed.

  BH_FIELDS(account, life, inside, made_at, paused)
};

// The name of the box that a life has, or an empty string.
std::string BoxNamedBy(const fs::path& life_folder);

// What a member has begun goes on even if nobody awaits its Promise.
class Lease : public std::enable_shared_from_this<Lease> {
 public:
  Lease(Rentals& rentals, std::shared_ptr<Account> account, std::string name, LeaseRecord record);
  // For a box that the provider lists, and that nothing here knows.
  static std::shared_ptr<Lease> OfStray(Rentals& rentals, std::shared_ptr<Account> account,
                                        std::string name);

  const std::string& name() const { return name_; }
  Account& account() const { return *account_; }
  const LeaseRecord& record() const { return record_; }
  // The last thing that went wrong with the box.
  const std::optional<Error>& failure() const { return failure_; }
  // The box could not be made, because the provider is down.
  bool is_refused() const { return !record_.inside && failure_ && IsDown(*failure_); }
  Duration Age() const;
  // No life wants the box.
  bool IsAbandoned() const;

  // For a new life, which must end the lease with Destroy whatever happens.
  void Claim();
  // Puts the lease on disk, where the next broker finds it. No box is made before that. An `image`
  // that is not empty is one that the provider is to fetch.
  Promise<Result<void>> Store(sandbox::LifeSpec spec, std::string image);
  // After loading the lease: stops a create that the last broker left running.
  void Recover();
  // For a life that an earlier broker started.
  void Adopt();

  // Gives a new stream to the box's supervisor, in place of the last. The first call creates the
  // box, which may take up to the provider's `start_timeout`. After kGone, asking again is no use.
  Promise<Result<Fd>> Connect();
  Promise<Result<void>> SetPaused(bool paused);
  // One attempt. If it fails, the account's sweeps go on trying.
  Promise<Result<void>> Destroy();
  // The same, but it stops waiting for a provider that is slow to answer.
  Task<> DestroyWithinPatience();
  void Forget();

 private:
  static bool IsDown(const Error& error) { return error.code == Code::kUnavailable; }

  fs::path folder() const { return rentals_.leases_folder() / name_; }
  bool is_over() const { return is_gone_ || doomed_.is_set(); }
  Task<ProviderOutcome> Run(std::string verb, ProviderCallOptions options = kPlainCall,
                            VerbFields fields = kNoFields);
  Task<Result<void>> Write(sandbox::LifeSpec spec, std::string image);
  Task<> Attach(Promise<Result<Fd>> stream);
  Task<> Create();
  Task<Result<void>> ChangeState(bool paused);
  Task<> KeepRenewing(Duration delay);
  Task<> Remove();
  Duration RenewalInterval() const;
  void Save();
  void NoteFailure(const Error& error);

  Rentals& rentals_;
  const std::shared_ptr<Account> account_;
  const std::string name_;
  LeaseRecord record_;
  VerbFields order_;  // Until the box is made, and only for the broker that stored the lease.

  bool is_claimed_ = false;
  bool may_exist_ = true;
  bool is_gone_ = false;  // Or will never be made.
  AsyncEvent doomed_;     // No life will use the box again.
  std::optional<Instant> doomed_at_;
  std::optional<Error> failure_;

  Semaphore changing_{1};   // Held to store, create, pause, resume or destroy.
  Semaphore attaching_{1};  // Held for as long as a stream's program runs.
  AsyncEvent detach_;       // Ends that program.
  AsyncEvent changed_;      // The box may have been resumed, or be over.
  std::vector<Promise<Result<void>>> destroyers_;  // They share one attempt.
};

// For how long the end of a life, and then that of its session, wait for a provider.
inline constexpr Duration kDestroyPatience = std::chrono::seconds(30);

}  // namespace bulkhead::providers
