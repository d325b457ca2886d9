#pragma once

// The broker's accounts with providers, and the sweeps that keep a box from being paid for after
// its life has ended.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/providers/program.h"

namespace bulkhead::providers {

class Account;
class Lease;

// All the accounts and leases of one home. Their files are apart from any session's, since a box
// that could not be destroyed outlasts its session.
struct Rentals {
  fs::path accounts_folder() const { return folder / "accounts"; }
  fs::path leases_folder() const { return folder / "leases"; }
  std::string prefix() const { return "bh-" + owner + '-'; }  // Of our boxes' names.

  Loop& loop;
  fs::path folder;
  fs::path programs;
  std::function<void(const std::string&)> report;  // Of a failure that nobody waits for.
  std::string owner;
  std::map<std::string, std::shared_ptr<Account>> accounts;
  // By the box's name. They are not kept by account, since two accounts may reach the same boxes.
  std::map<std::string, std::shared_ptr<Lease>> leases;
  TaskGroup tasks;  // Each keeps its account or lease alive, so no provider's call is cut short.
};

struct ProviderCallOptions {
  std::optional<Duration> timeout;  // From the program's start.
  // Setting this kills the program, which then fails with kCancelled unless it had exited.
  AsyncEvent* cancel = nullptr;
  std::function<void(pid_t)> spawned;  // As in ProviderInvocation.
  std::function<void(Fd)> on_stream;   // With this, the program's stdin and stdout are a stream.
};

// Default arguments, which g++ 12 would miscompile inside a co_await if they were `{}`.
inline const ProviderCallOptions kPlainCall;
inline const VerbFields kNoFields;

struct ProviderOutcome {
  Result<std::string> printed;
  bool has_started = true;
  bool was_stopped = false;  // By its timeout, or by being cancelled.
};

inline Error Cancelled() { return {Code::kCancelled, "it was cancelled"}; }

struct AccountRecord {
  Provider provider;
  Variables env;
  Instant used_at;  // To within an hour.

  BH_FIELDS(provider, env, used_at)
};

// A provider with its options and keys: all that it takes to reach some boxes. It stays on disk
// until the provider has been seen to hold none of them, and sweeps until then.
class Account : public std::enable_shared_from_this<Account> {
 public:
  Account(Rentals& rentals, std::string name, AccountRecord record)
      : rentals_(rentals), name_(std::move(name)), record_(std::move(record)) {}

  const std::string& name() const { return name_; }
  const Provider& provider() const { return record_.provider; }
  const Variables& env() const { return record_.env; }

  // Returns what stores the account, with mode 0600. That blocks, and must succeed before each
  // create.
  std::function<Result<void>()> Use();

  // Runs a verb in its turn. A call that has no timeout, and does not stream, gets a default one.
  Task<ProviderOutcome> Run(std::string verb, ProviderCallOptions options = kPlainCall,
                            VerbFields fields = kNoFields);

  // A create ended without saying whether it took effect, so its box may yet appear.
  void NoteDoubt();
  // Destroys each box of ours that no life has. A sweep that is under way does not count.
  Promise<Result<void>> Sweep();
  void SweepSoon();
  // Whether a box is known to wait for its destruction.
  bool HasAbandoned() const { return !Abandoned().empty(); }

 private:
  std::vector<std::shared_ptr<Lease>> Abandoned() const;
  void SweepAfter(Duration delay);
  Task<> SweepWhileAsked();
  Task<Result<void>> DestroyAbandoned();
  // Returns whether nothing is left to sweep for.
  bool PlanNextSweep(const Result<void>& swept);
  void CloseIfUnused(bool is_hopeless);

  Rentals& rentals_;
  const std::string name_;
  AccountRecord record_;
  std::mutex storing_;
  Instant stored_use_;  // Under `storing_`.

  // Apart, so that creates which hang can still be destroyed, and no box expires behind either.
  Semaphore creates_{8};
  Semaphore destroys_{8};
  Semaphore others_{8};
  Semaphore streams_{SIZE_MAX};  // A box has one stream, for as long as it lives.

  Timer next_sweep_{rentals_.loop};
  Duration backoff_{};
  std::chrono::steady_clock::time_point doubtful_until_;
  bool is_sweeping_ = false;
  bool is_used_meanwhile_ = false;
  std::vector<Promise<Result<void>>> waiting_;  // For the next sweep.
};

}  // namespace bulkhead::providers
