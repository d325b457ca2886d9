#pragma once

// One sandbox on this host, from its launch or adoption until its cgroups are given back.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "broker/sandboxes/cgroups/limit_watch.h"
#include "broker/sandboxes/link/supervised_box.h"
#include "broker/sandboxes/local/isolation.h"
#include "broker/sandboxes/local/warden_process.h"

namespace bulkhead::sandbox {

class LocalBox final : public SupervisedBox {
 public:
  // The parts of the back end that a box uses. They outlive it.
  struct BackendParts {
    const SandboxesOptions& options;
    Isolation& isolation;
    cgroups::SharedLimits& limits;
    TaskGroup& launches;  // A launch may outlast a box that is killed while it waits for it.
  };

  LocalBox(BackendParts backend, std::shared_ptr<cgroups::LifeLimits> limits, LifeSpec spec,
           BoxEvents events, bool is_adopted);

  BoxAbilities abilities() const override { return {.can_hit_limit = watch_.can_be_hit()}; }
  BoxStatus status() const override;
  bool is_ending() const override { return SupervisedBox::is_ending() || is_unlinked_; }
  bool IsInterrupted() const override;
  void SetPaused(bool paused) override;
  void NoteActivity() override;
  Promise<BoxUsage> Measure() override;
  Promise<BoxUsage> MeasureCpu() override;
  Promise<bool> CheckLimits() override { return watch_.Check(); }
  bool has_hit_limit() const override { return watch_.is_hit(); }
  void NoteUpload(uint64_t bytes) override { limits_->NoteUpload(bytes); }

 private:
  struct Launched {
    Result<Fd> warden;
    SeedDelivery seed;
  };

  static Task<> Launch(BackendParts backend, std::shared_ptr<cgroups::LifeLimits> limits,
                       LifeSpec spec, Promise<Launched> launched);
  cgroups::LimitWatch::Alerts MakeAlerts();
  Task<> Live();
  Task<> MakeSandbox();
  void FindSandbox();
  Task<> Connect();
  Ending UnheardEnding() const;

  void OnHello(bool has_started) override;
  void OnRunning() override;
  void OnStarted() override;
  void OnAgentEnded(const Ending& ending) override;
  void OnStreamEnded() override;
  void OnViolation(const std::string& why) override;
  void OnKill() override;
  void OnConcluded() override;
  Task<PauseOutcome> ApplyPause(bool paused) override;
  Promise<CpuActivity> SampleCpu() override;

  const BackendParts backend_;
  const std::shared_ptr<cgroups::LifeLimits> limits_;
  cgroups::LimitWatch watch_{backend_.limits, limits_, MakeAlerts()};
  const Promise<Launched> launched_;
  std::optional<WardenProcess> warden_;  // While there is a sandbox.
  std::optional<int32_t> supervisor_;    // From when the agent has started.
  std::optional<std::string> why_unreached_;
  bool is_unlinked_ = false;
  mutable bool is_interrupted_ = false;  // When IsInterrupted last looked.
  mutable std::chrono::steady_clock::time_point next_warden_check_;
  TaskGroup connecting_;
  TaskGroup tasks_;
};

}  // namespace bulkhead::sandbox
