#include "broker/sandboxes/providers/provider_box.h"

#include "base/format.h"
#include "broker/sandboxes/providers/volume_transfer.h"
#include "topologies/sandbox_fit.h"

namespace bulkhead::providers {

using sandbox::Cause;
using sandbox::Ending;

ProviderBox::ProviderBox(Loop& loop, std::shared_ptr<Lease> lease, std::optional<BoxOrder> order,
                         sandbox::LifeSpec spec, sandbox::BoxEvents events)
    : SupervisedBox(loop, std::move(spec), std::move(events), !order, lease->record().paused),
      lease_(std::move(lease)) {
  tasks_.Spawn(Live(std::move(order)));
}

sandbox::BoxAbilities ProviderBox::abilities() const {
  return {.pauses = provider().pauses, .shares_volume = false, .measures_cpu = false};
}

sandbox::BoxStatus ProviderBox::status() const {
  return {.kind = provider().kind, .name = lease_->name(), .rented_for = lease_->Age()};
}

bool ProviderBox::KeepsVolume() const {
  return !spec_.agent.fresh || spec_.agent.keep != topologies::Keep::kNever;
}

Task<> ProviderBox::Live(std::optional<BoxOrder> order) {
  if (order) {
    co_await Unless(concluded_, PlaceOrder(*order));
  } else {
    ConcludeFromFolder();
    if (is_paused()) tasks_.Spawn(ReportStartedIfPaused());
  }
  if (!ending_) Connect();
  co_await concluded_.Wait();

  // The provider of a box that is cut off may be as far out of reach, and the agent's work must not
  // wait for that. The life's folder then still names the box, for Reap.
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

Task<> ProviderBox::PlaceOrder(BoxOrder order) {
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
void ProviderBox::Connect() {
  reconnector_.emplace(loop_, *lease_, link_.OpenResumable(), !is_adopted_,
                       [this](const Error& why) { OnUnreachable(why); });
}

// A paused box cannot say that it has started, and others wait to hear that.
Task<> ProviderBox::ReportStartedIfPaused() {
  co_await loop_.Yield();
  if (is_paused() && !ending_) OnRunning();
}

void ProviderBox::OnHello(bool has_started) {
  if (!is_adopted_) return transfers_.Spawn(SendVolume());
  has_started ? Greet({}) : Conclude({Cause::kNeverRan});
}

Task<> ProviderBox::SendVolume() {
  const BoxPaths& inside = *lease_->record().inside;
  const Result<void> sent = co_await SendFiles(loop_, link_, spec_, inside);
  if (ending_) co_return;
  if (sent) co_return Greet(LayoutOf(spec_, inside));
  Conclude({Cause::kNoSandbox, 0, "cannot copy its files in: " + sent.error().message});
}

void ProviderBox::OnAgentEnded(const Ending& ending) {
  if (heard_) return;
  if (!KeepsVolume()) return Conclude(ending);
  // No ending is on record until the files are back, so a later broker would fetch them too.
  heard_ = ending;
  deadline_.Cancel();
  link_.EndChannels(ending.Describe());
  transfers_.Spawn(FetchVolume());
}

Task<> ProviderBox::FetchVolume() {
  const BoxPaths& inside = *lease_->record().inside;
  Result<void> fetched = co_await FetchFiles(loop_, link_, spec_, inside, provider().grace);
  if (ending_) co_return;
  if (fetched) fetched = InstallFetched(spec_);
  Conclude(fetched ? *heard_ : UnheardEnding(fetched.error().message));
}

void ProviderBox::OnViolation(const std::string& why) {
  Conclude(link_.is_greeted() ? UnheardEnding(why) : Ending{Cause::kLost, 0, why});
}

void ProviderBox::OnUnreachable(const Error& why) {
  if (why.code == Code::kGone) {
    return Conclude(UnheardEnding("its sandbox was killed from outside"));
  }
  if (!link_.is_greeted() && !is_adopted_) return Conclude({Cause::kNoSandbox, 0, why.message});
  is_cut_off_ = true;
  Conclude(UnheardEnding(why.message));
}

// For a box that has gone, or must be given up, before its volume is back.
Ending ProviderBox::UnheardEnding(const std::string& why) const {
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

void ProviderBox::OnKill() {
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
void ProviderBox::OnConcluded() {
  link_.EndTransfer();
  if (reconnector_) reconnector_->Stop();
  link_.EndChannels(ending_->Describe());
  concluded_.Set();
}

Task<sandbox::SupervisedBox::PauseOutcome> ProviderBox::ApplyPause(bool paused) {
  Result<void> result;
  if (paused && !provider().pauses) {
    result = Fail(Code::kUnsupported, "{} cannot pause", provider().kind);
  } else if (paused != is_frozen_ && (is_started() || (is_adopted_ && lease_->record().inside))) {
    result = co_await lease_->SetPaused(paused);
    if (result) is_frozen_ = paused;
  }
  co_return PauseOutcome{result, is_frozen_};
}

}  // namespace bulkhead::providers
