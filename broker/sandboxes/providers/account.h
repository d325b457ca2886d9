#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "broker/sandboxes/providers/call.h"
#include "broker/sandboxes/providers/lease_files.h"

namespace bulkhead::providers {

class Lease;

// A provider with its options and keys: all that it takes to reach some boxes. It stays on disk
// until the provider has been seen to hold none of them, and sweeps until then.
class Account : public std::enable_shared_from_this<Account> {
 public:
  struct Record {
    Provider provider;
    Variables env;
    Instant used_at;  // To within an hour.

    BH_FIELDS(provider, env, used_at)
  };
  using Leases = std::map<std::string, std::shared_ptr<Lease>>;  // By the box's name.

  // `leases` are those of all accounts, since two may reach the same boxes. `closed` is told when
  // nothing is left of this one.
  Account(LeaseFiles& ledger, Leases& leases, std::string name, Record record,
          std::function<void()> closed);

  const std::string& name() const { return name_; }
  const Provider& provider() const { return record_.provider; }
  const Variables& env() const { return record_.env; }

  // Returns what stores it, with mode 0600. That blocks, and must succeed before each create.
  std::function<Result<void>()> Use();

  // Runs a verb in its turn. `options` needs no invocation but its `spawned`, and gets a timeout if
  // it has none and does not stream.
  std::shared_ptr<ProviderCall> Run(std::string verb, const JsonFields& fields,
                                    ProviderCall::Options options);

  // A create ended without saying whether it took effect, so its box may yet appear.
  void NoteDoubt();
  void SweepSoon();
  // Destroys each box of ours that no life has. `done` may be empty.
  void Sweep(std::function<void(Result<void>)> done);
  // Whether a box is known to wait for its destruction.
  bool HasAbandoned() const;

 private:
  void Clear(const Result<std::vector<std::string>>& listed);
  void Settle(const Result<void>& swept);
  bool HasLeases() const;
  void Close();

  LeaseFiles& ledger_;
  Leases& leases_;
  const std::string name_;
  Record record_;
  std::function<void()> closed_;
  std::mutex storing_;
  Instant stored_use_;  // Under `storing_`.

  // Apart, so that creates which hang can still be destroyed, and no box expires behind either.
  ProviderCallQueue creates_{8};
  ProviderCallQueue destroys_{8};
  ProviderCallQueue others_{8};

  Timer next_sweep_{ledger_.loop};
  Duration backoff_{};
  std::chrono::steady_clock::time_point doubtful_until_;
  bool is_sweeping_ = false;
  bool is_used_meanwhile_ = false;
  std::vector<std::function<void(Result<void>)>> served_;   // By the sweep under way.
  std::vector<std::function<void(Result<void>)>> waiting_;  // For the next.
};

}  // namespace bulkhead::providers
