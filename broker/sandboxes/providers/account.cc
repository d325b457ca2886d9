#include "broker/sandboxes/providers/account.h"

#include <unistd.h>

#include <algorithm>

#include "base/format.h"
#include "broker/sandboxes/providers/lease.h"
#include "protocol/wire/codec.h"

namespace bulkhead::providers {
namespace {

using std::chrono::hours;
using std::chrono::minutes;
using std::chrono::seconds;

constexpr Duration kVerbTimeout = minutes(2);
constexpr Duration kFirstBackoff = seconds(1);
constexpr Duration kLongestBackoff = minutes(2);
constexpr Duration kSweepInterval = minutes(10);
// For how long after a create that was cut short its box is looked for.
constexpr Duration kDoubt = minutes(10);
// After this long without use, a provider that cannot be swept is forgotten, with its keys.
constexpr Duration kPatience = hours(48);

bool IsBoxName(const std::string& name, const std::string& prefix) {
  return name.starts_with(prefix) && name.size() <= 40 && !name.ends_with('-') &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

Result<std::vector<std::string>> ReadListed(const Result<std::string>& printed) {
  if (!printed) return printed.error();
  std::vector<std::string> names;
  BH_TRY(ReadAnswer("list", *printed, [&](const topologies::Value& answer) {
    if (!answer.Has("boxes")) answer.Report("\"boxes\" is missing");
    names = ReadTexts(answer.Find("boxes"));
  }));
  return names;
}

}  // namespace

Account::Account(LeaseFiles& ledger, Leases& leases, std::string name, Record record,
                 std::function<void()> closed)
    : ledger_(ledger),
      leases_(leases),
      name_(std::move(name)),
      record_(std::move(record)),
      closed_(std::move(closed)) {}

std::function<Result<void>()> Account::Use() {
  record_.used_at = Now();
  is_used_meanwhile_ = true;
  if (!next_sweep_.armed()) next_sweep_.Set(kSweepInterval, [this] { Sweep(nullptr); });
  return [this, self = shared_from_this(), record = record_]() -> Result<void> {
    const std::scoped_lock lock(storing_);
    if (record.used_at - stored_use_ < hours(1)) return {};
    BH_TRY(ReplaceFile(ledger_.accounts() / name_, wire::Encode(record), /*sync=*/true));
    stored_use_ = record.used_at;
    return {};
  };
}

std::shared_ptr<ProviderCall> Account::Run(std::string verb, const JsonFields& fields,
                                           ProviderCall::Options options) {
  ProviderCallQueue& lane = verb == "create" ? creates_ : verb == "destroy" ? destroys_ : others_;
  ProviderInvocation invocation = ProviderInvocation::Of(
      record_.provider, ledger_.programs, record_.env, ledger_.owner, std::move(verb), fields);
  const bool streams = invocation.streams = options.on_stream != nullptr;
  invocation.spawned = std::move(options.invocation.spawned);
  options.invocation = std::move(invocation);
  if (!streams && !options.timeout) options.timeout = kVerbTimeout;
  options.done = [self = shared_from_this(),
                  done = std::move(options.done)](Result<std::string> outcome) {
    done(outcome ? std::move(outcome) : WithoutKeys(outcome.error(), self->env()));
  };
  auto call = std::make_shared<ProviderCall>(ledger_.loop, std::move(options));
  streams ? call->Start() : lane.Add(call);  // A box has one stream, for as long as it lives.
  return call;
}

void Account::NoteDoubt() {
  doubtful_until_ = std::chrono::steady_clock::now() + kDoubt;
  SweepSoon();
}

void Account::SweepSoon() {
  if (backoff_ > Duration::zero()) return;  // One is on its way.
  backoff_ = kFirstBackoff;
  next_sweep_.Set(backoff_, [this] { Sweep(nullptr); });
}

void Account::Sweep(std::function<void(Result<void>)> done) {
  if (done) waiting_.push_back(std::move(done));
  if (std::exchange(is_sweeping_, true)) return;
  is_used_meanwhile_ = false;
  served_ = std::exchange(waiting_, {});
  Run("list", {}, {.done = [this](const auto& printed) { Clear(ReadListed(printed)); }});
}

void Account::Clear(const Result<std::vector<std::string>>& listed) {
  // A name is in `leases_` before its box is made, so one that is not belongs to no life.
  for (const std::string& name : listed ? *listed : std::vector<std::string>()) {
    if (leases_.contains(name) || !IsBoxName(name, ledger_.prefix())) continue;
    leases_[name] = Lease::OfStray(ledger_, leases_, shared_from_this(), name);
  }
  const auto outcome = std::make_shared<Result<void>>(listed ? Result<void>() : listed.error());
  const std::shared_ptr<void> unfinished(
      nullptr, [self = shared_from_this(), outcome](void* /*none*/) { self->Settle(*outcome); });
  for (const auto& [name, lease] : Leases(leases_)) {
    if (&lease->account() != this || !lease->IsAbandoned()) continue;
    lease->Destroy([unfinished, outcome](const Result<void>& destroyed) {
      if (!destroyed) *outcome = destroyed;
    });
  }
}

void Account::Settle(const Result<void>& swept) {
  is_sweeping_ = false;
  if (!swept && backoff_ < kLongestBackoff) {
    ledger_.report(Format("cannot clear away the boxes of {}, and will try again: {}",
                          record_.provider.kind, swept.error().message));
  }
  const bool is_settled =
      swept && std::chrono::steady_clock::now() >= doubtful_until_ && !HasAbandoned();
  backoff_ = is_settled ? Duration() : std::clamp(backoff_ * 2, kFirstBackoff, kLongestBackoff);
  next_sweep_.Set(is_settled ? kSweepInterval : backoff_, [this] { Sweep(nullptr); });

  const auto served = std::exchange(served_, {});
  const bool is_hopeless =
      !swept && Now() - record_.used_at > kPatience + record_.provider.lifetime;
  if (!waiting_.empty()) {
    Sweep(nullptr);
  } else if (!is_used_meanwhile_ && (is_settled || is_hopeless)) {
    for (const auto& [name, lease] : is_hopeless ? Leases(leases_) : Leases()) {
      if (&lease->account() != this || !lease->IsAbandoned()) continue;
      ledger_.report(Format("giving up on the box {} of {}; remove it there, if it has not expired",
                            name, record_.provider.kind));
      lease->Forget();
    }
    if (!HasLeases()) Close();
  }
  for (const auto& done : served) done(swept);
}

bool Account::HasLeases() const {
  return std::ranges::any_of(leases_,
                             [&](const auto& entry) { return &entry.second->account() == this; });
}

bool Account::HasAbandoned() const {
  return std::ranges::any_of(leases_, [&](const auto& entry) {
    return &entry.second->account() == this && entry.second->IsAbandoned();
  });
}

void Account::Close() {
  next_sweep_.Cancel();
  unlink((ledger_.accounts() / name_).c_str());
  if (closed_) std::exchange(closed_, nullptr)();
}

}  // namespace bulkhead::providers
