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

struct ListAnswer {
  std::optional<std::vector<std::string>> boxes;

  BH_FIELDS(boxes)
};

Result<std::vector<std::string>> ReadListed(const Result<std::string>& printed) {
  if (!printed) return printed.error();
  BH_ASSIGN(const ListAnswer answer, ReadAnswer<ListAnswer>("list", *printed));
  if (!answer.boxes) return WrongAnswer("list", "\"boxes\" is missing");
  return *answer.boxes;
}

Task<> GatherFrom(Loop& loop, ProviderProgram& program, int fd) {
  if (fd < 0) co_return;
  Watch watch(loop, fd);
  do {
    co_await watch.Readable();
  } while (program.Gather(fd));
}

Task<> StopWhen(AsyncEvent& cancel, std::function<void(Error)> stop) {
  co_await cancel.Wait();
  stop(Cancelled());
}

// Runs a provider's program once, without blocking the loop. It ends when the process has.
Task<ProviderOutcome> CallProgram(Loop& loop, ProviderInvocation invocation,
                                  ProviderCallOptions options) {
  invocation.streams = options.on_stream != nullptr;
  invocation.spawned = options.spawned;
  const auto start = [invocation] { return ProviderProgram::Start(invocation); };
  Result<ProviderProgram> program = co_await loop.Offload(start);
  if (!program) co_return ProviderOutcome{program.error()};

  std::optional<Error> stopped;
  const auto stop = [&](Error why) {
    if (!stopped) stopped = std::move(why);
    program->Kill();
  };
  TaskGroup beside;
  beside.Spawn(GatherFrom(loop, *program, program->output()));
  beside.Spawn(GatherFrom(loop, *program, program->errors()));
  if (options.cancel != nullptr) beside.Spawn(StopWhen(*options.cancel, stop));
  Timer deadline(loop);
  if (options.timeout) {
    deadline.Set(*options.timeout, [&] { stop(Overran(invocation.verb, *options.timeout)); });
  }
  if (options.on_stream && !stopped) options.on_stream(program->TakeStream());

  Watch process(loop, program->process());
  co_await process.Readable();
  Result<std::string> printed = program->Conclude();
  if (stopped && !printed && printed.error().code == Code::kDead) printed = *stopped;
  co_return ProviderOutcome{std::move(printed), true, stopped.has_value()};
}

}  // namespace

std::function<Result<void>()> Account::Use() {
  record_.used_at = Now();
  is_used_meanwhile_ = true;
  if (!next_sweep_.armed()) SweepAfter(kSweepInterval);
  return [this, self = shared_from_this(), record = record_]() -> Result<void> {
    const std::scoped_lock lock(storing_);
    if (record.used_at - stored_use_ < hours(1)) return {};
    BH_TRY(ReplaceFile(rentals_.accounts_folder() / name_, wire::Encode(record), /*sync=*/true));
    stored_use_ = record.used_at;
    return {};
  };
}

Task<ProviderOutcome> Account::Run(std::string verb, ProviderCallOptions options,
                                   VerbFields fields) {
  Semaphore& turns = options.on_stream   ? streams_
                     : verb == "create"  ? creates_
                     : verb == "destroy" ? destroys_
                                         : others_;
  AsyncEvent never;
  AsyncEvent& cancel = options.cancel != nullptr ? *options.cancel : never;
  const std::optional<Semaphore::Permit> turn = co_await Unless(cancel, turns.Acquire());
  if (!turn) {
    co_await rentals_.loop.Yield();  // Out of the call that cancelled it.
    co_return ProviderOutcome{Cancelled(), false, true};
  }
  if (!options.on_stream && !options.timeout) options.timeout = kVerbTimeout;
  const ProviderInvocation invocation =
      ProviderInvocation::Of(provider(), rentals_.programs, env(), rentals_.owner, verb, fields);
  ProviderOutcome outcome = co_await CallProgram(rentals_.loop, invocation, options);
  if (!outcome.printed) outcome.printed = WithoutKeys(outcome.printed.error(), env());
  co_return outcome;
}

void Account::NoteDoubt() {
  doubtful_until_ = std::chrono::steady_clock::now() + kDoubt;
  SweepSoon();
}

void Account::SweepSoon() {
  if (backoff_ > Duration::zero()) return;  // One is on its way.
  backoff_ = kFirstBackoff;
  SweepAfter(backoff_);
}

void Account::SweepAfter(Duration delay) {
  next_sweep_.Set(delay, [this] {
    if (!is_sweeping_) Sweep();
  });
}

Promise<Result<void>> Account::Sweep() {
  Promise<Result<void>> swept = waiting_.emplace_back();
  if (!std::exchange(is_sweeping_, true)) rentals_.tasks.Spawn(SweepWhileAsked());
  return swept;
}

Task<> Account::SweepWhileAsked() {
  const std::shared_ptr<Account> self = shared_from_this();
  while (!waiting_.empty()) {
    is_used_meanwhile_ = false;
    const std::vector<Promise<Result<void>>> served = std::exchange(waiting_, {});
    const Result<void> swept = co_await DestroyAbandoned();
    const bool is_settled = PlanNextSweep(swept);
    const bool is_hopeless = !swept && Now() - record_.used_at > kPatience + provider().lifetime;
    if (waiting_.empty() && (is_settled || is_hopeless)) CloseIfUnused(is_hopeless);
    for (const Promise<Result<void>>& promise : served) promise.Set(swept);
  }
  is_sweeping_ = false;
}

Task<Result<void>> Account::DestroyAbandoned() {
  const ProviderOutcome listing = co_await Run("list");
  const Result<std::vector<std::string>> listed = ReadListed(listing.printed);
  // A box has a lease before it is made, so one that has none belongs to no life.
  for (const std::string& name : listed ? *listed : std::vector<std::string>()) {
    if (rentals_.leases.contains(name) || !IsBoxName(name, rentals_.prefix())) continue;
    rentals_.leases[name] = Lease::OfStray(rentals_, shared_from_this(), name);
  }
  std::vector<Promise<Result<void>>> removals;
  for (const std::shared_ptr<Lease>& lease : Abandoned()) removals.push_back(lease->Destroy());
  Result<void> result = listed ? Result<void>() : listed.error();
  for (const Promise<Result<void>>& removal : removals) {
    const Result<void> removed = co_await removal;
    if (!removed) result = removed;
  }
  co_return result;
}

bool Account::PlanNextSweep(const Result<void>& swept) {
  if (!swept && backoff_ < kLongestBackoff) {
    rentals_.report(Format("cannot clear away the boxes of {}, and will try again: {}",
                           provider().kind, swept.error().message));
  }
  const bool is_settled =
      swept && std::chrono::steady_clock::now() >= doubtful_until_ && !HasAbandoned();
  backoff_ = is_settled ? Duration() : std::clamp(backoff_ * 2, kFirstBackoff, kLongestBackoff);
  SweepAfter(is_settled ? kSweepInterval : backoff_);
  return is_settled;
}

void Account::CloseIfUnused(bool is_hopeless) {
  if (is_used_meanwhile_) return;
  if (is_hopeless) {
    for (const std::shared_ptr<Lease>& lease : Abandoned()) {
      rentals_.report(
          Format("giving up on the box {} of {}; remove it there, if it has not expired",
                 lease->name(), provider().kind));
      lease->Forget();
    }
  }
  const auto is_ours = [this](const auto& entry) { return &entry.second->account() == this; };
  if (std::ranges::any_of(rentals_.leases, is_ours)) return;
  next_sweep_.Cancel();
  unlink((rentals_.accounts_folder() / name_).c_str());
  rentals_.accounts.erase(name_);
}

std::vector<std::shared_ptr<Lease>> Account::Abandoned() const {
  std::vector<std::shared_ptr<Lease>> abandoned;
  for (const auto& [name, lease] : rentals_.leases) {
    if (&lease->account() == this && lease->IsAbandoned()) abandoned.push_back(lease);
  }
  return abandoned;
}

}  // namespace bulkhead::providers
