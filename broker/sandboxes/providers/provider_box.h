#pragma once

// One box that is rented from a provider. It shares no files with the broker and its stream may
// break, so the link carries the agent's socket, and the volume there and back.

#include <memory>
#include <optional>
#include <string>

#include "broker/sandboxes/link/supervised_box.h"
#include "broker/sandboxes/providers/lease.h"
#include "broker/sandboxes/providers/reconnector.h"

namespace bulkhead::providers {

class ProviderBox final : public sandbox::SupervisedBox {
 public:
  // What a new box needs besides its spec.
  struct BoxOrder {
    std::filesystem::path home;  // $BULKHEAD_HOME.
    std::string image;           // A registry's, if the provider is to fetch it.
  };

  // Without an order, it adopts the lease's box.
  ProviderBox(Loop& loop, std::shared_ptr<Lease> lease, std::optional<BoxOrder> order,
              sandbox::LifeSpec spec, sandbox::BoxEvents events);

  // The provider keeps the limits, and has no meters that can be read.
  sandbox::BoxAbilities abilities() const override;
  sandbox::BoxStatus status() const override;
  Promise<sandbox::BoxUsage> Measure() override { return Supplied(sandbox::BoxUsage()); }
  Promise<sandbox::BoxUsage> MeasureCpu() override { return Measure(); }
  Promise<bool> CheckLimits() override { return Supplied(false); }

 private:
  const Provider& provider() const { return lease_->account().provider(); }
  bool KeepsVolume() const;
  Task<> Live(std::optional<BoxOrder> order);
  Task<> PlaceOrder(BoxOrder order);
  void Connect();
  Task<> ReportStartedIfPaused();
  Task<> SendVolume();
  Task<> FetchVolume();
  void OnUnreachable(const Error& why);
  sandbox::Ending UnheardEnding(const std::string& why) const;

  void OnHello(bool has_started) override;
  void OnAgentEnded(const sandbox::Ending& ending) override;
  void OnStreamEnded() override { reconnector_->Reattach("the stream ended"); }
  void OnViolation(const std::string& why) override;
  void OnKill() override;
  void OnConcluded() override;
  Task<PauseOutcome> ApplyPause(bool paused) override;

  const std::shared_ptr<Lease> lease_;
  bool is_frozen_ = lease_->record().paused;  // By the provider's last word.
  bool is_cut_off_ = false;
  std::optional<Reconnector> reconnector_;
  AsyncEvent concluded_;
  TaskGroup transfers_;
  TaskGroup tasks_;
};

}  // namespace bulkhead::providers
