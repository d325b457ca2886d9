#include "broker/sandboxes/providers/box_enclosure.h"

#include "base/format.h"
#include "broker/sandboxes/cgroups/idle_watch.h"

namespace bulkhead::providers {
namespace {

// The provider keeps the limits, and has no meters to read. What is left is to pause.
class LeaseEnclosure final : public BoxEnclosure {
 public:
  LeaseEnclosure(Loop& loop, std::shared_ptr<Lease> lease, std::optional<Duration> idle,
                 cgroups::EnclosureEvents events)
      : loop_(loop),
        lease_(std::move(lease)),
        idle_(idle),
        events_(std::move(events)),
        frozen_(lease_->record().paused),
        started_(lease_->record().inside.has_value()) {}

  BoxStatus status() const override {
    const Provider& provider = lease_->account().provider();
    return {provider.kind, lease_->name(), lease_->Age(), provider.pauses,
            lease_->is_refused() ? std::optional(lease_->failure()->message) : std::nullopt};
  }

  std::function<Result<sandbox::Confines>()> confine() const override { return nullptr; }

  void Started(int32_t /*supervisor*/) override {
    const bool was_started = std::exchange(started_, true);
    frozen_ && !was_started ? Change(nullptr) : WatchWork();
  }

  void ResetIdleTime() override {
    if (idle_watch_) idle_watch_->ResetIdleTime();
  }

  void Freeze(Lease::Done done) override {
    if (!status().pauses) {
      const Error refusal = Fail(Code::kUnsupported, "{} cannot pause", status().kind);
      return loop_.Post([done = std::move(done), refusal] { done ? done(refusal) : void(); });
    }
    frozen_ = true;
    Change(std::move(done));
  }

  void Thaw(Lease::Done done) override {
    frozen_ = false;
    Change(std::move(done));
  }

  bool IsFrozen() const override { return frozen_; }

  void Measure(std::function<void(cgroups::ResourceUsage)> done) override {
    loop_.Post([done = std::move(done)] { done({}); });
  }

  bool CanBeHit() const override { return false; }

  void Inquire(std::function<void(bool)> done) override {
    loop_.Post([done = std::move(done)] { done(false); });
  }

  void Conclude(sandbox::Ending ending, std::function<void(sandbox::Ending)> done) override {
    alive_.reset();
    idle_watch_.reset();
    if (!lease_->IsAbandoned()) lease_->Destroy(nullptr);
    loop_.Post([ending = std::move(ending), done = std::move(done)] { done(ending); });
  }

 private:
  void Change(Lease::Done done) {
    idle_watch_.reset();
    if (!started_) return loop_.Post([done = std::move(done)] { done ? done({}) : void(); });
    ++changes_;
    lease_->SetPaused(frozen_, [this, alive = std::weak_ptr(alive_),
                                done = std::move(done)](const Result<void>& changed) {
      if (!alive.expired() && --changes_ == 0) {
        if (!changed) frozen_ = !frozen_;
        WatchWork();
      }
      if (done) done(changed);
    });
  }

  // No CPU time can be read from here, so `is_busy` alone decides.
  void WatchWork() {
    if (!alive_ || frozen_ || !idle_ || idle_watch_) return;
    const auto sample = [&loop = loop_](std::function<void(cgroups::Activity)> done) {
      loop.Post([done = std::move(done)] { done({}); });
    };
    idle_watch_.emplace(
        loop_, cgroups::IdleWatch::Options{*idle_, 1, sample, events_.is_busy, events_.idle});
  }

  Loop& loop_;
  const std::shared_ptr<Lease> lease_;
  const std::optional<Duration> idle_;
  cgroups::EnclosureEvents events_;
  bool frozen_;
  bool started_;
  size_t changes_ = 0;
  std::optional<cgroups::IdleWatch> idle_watch_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // Reset when no event may follow.
};

}  // namespace

std::unique_ptr<BoxEnclosure> EncloseLease(Loop& loop, std::shared_ptr<Lease> lease,
                                           const topologies::Agent& agent,
                                           cgroups::EnclosureEvents events) {
  return std::make_unique<LeaseEnclosure>(loop, std::move(lease), agent.idle, std::move(events));
}

}  // namespace bulkhead::providers
