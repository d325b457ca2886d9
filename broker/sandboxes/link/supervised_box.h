#pragma once

// What the boxes of all back ends have in common, since each has a supervisor in it: commands and
// connections over the link, pausing, noticing idleness, and settling how the life ended.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/box.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/backend/seed_delivery.h"
#include "broker/sandboxes/link/box_link.h"

namespace bulkhead::sandbox {

// For a supervisor to hand over the last output, before its box is destroyed around it.
inline constexpr Duration kStopGrace = std::chrono::seconds(2);

// A subclass runs one coroutine from the making of its sandbox to ReportEnded.
class SupervisedBox : public Box, protected BoxLink::LinkListener {
 public:
  void Kill() final;
  bool is_ending() const override { return ending_ || heard_; }

  void SetPaused(bool paused) override;
  bool is_paused() const final { return is_paused_; }
  bool is_settling() const final { return !settling_.empty(); }
  void NoteActivity() override { has_stirred_ = true; }

  std::unique_ptr<SandboxCommand> Run(std::vector<std::string> argv, CommandOptions options) final {
    return link_.Run(std::move(argv), std::move(options));
  }
  void Dial(uint16_t port, std::function<void(Result<Fd>)> done) final {
    link_.Dial(port, std::move(done));
  }
  size_t visitors() const final { return link_.visitors(); }
  size_t detached() const final { return link_.detached(); }
  void AwaitCaller(uint32_t caller) final { link_.AwaitCaller(caller); }

 protected:
  struct PauseOutcome {
    Result<void> result;
    bool is_paused = false;  // How the sandbox was left.
  };

  SupervisedBox(Loop& loop, LifeSpec spec, BoxEvents events, bool is_adopted, bool is_paused);

  // Does what a kill needs, once. It must lead to Conclude, or to the sandbox's end.
  virtual void OnKill() = 0;
  // Begins to destroy the sandbox, once the ending is fixed.
  virtual void OnConcluded() = 0;
  // Before the agent has started, a pause does nothing. It is asked for again then.
  virtual Task<PauseOutcome> ApplyPause(bool paused) = 0;
  // Just before `started` is reported.
  virtual void OnStarted() {}
  virtual Promise<CpuActivity> SampleCpu() { return Supplied(CpuActivity()); }

  // Takes the seed that PrepareSeed chose, and logs its conflicts.
  void UseSeed(const SeedDelivery& delivery);
  // Concludes an adopted life if its folder says that it has ended, or that it never ran.
  void ConcludeFromFolder();
  // Starts the agent of a new box, or resumes the conversation with an adopted one.
  void Greet(const Layout& layout);
  void OnRunning() override;

  // Applies is_paused() to the sandbox, even if that has been done before.
  void RequestPause();
  // Kill, but a paused sandbox is not resumed first.
  void Stop();
  // Fixes the ending, unless it is fixed. The supervisor is not believed that all is dead, so the
  // ending is reported only after the sandbox has been destroyed.
  void Conclude(Ending ending);
  void Record(Ending ending);
  // Once the sandbox has gone: ends the link and all that watches the sandbox.
  void CloseLink();
  bool is_started() const { return is_started_; }
  bool is_closed() const { return is_closed_; }
  // The last act, since it may destroy this.
  void ReportEnded(const Ending& ending);

  Loop& loop_;
  LifeSpec spec_;
  const BoxEvents events_;
  const LifeFolder folder_{spec_.folder};
  const bool is_adopted_;
  bool is_killed_ = false;
  // How the supervisor says that the agent ended, while that is not yet the ending: the box's files
  // are coming back, or a signal from outside may follow.
  std::optional<Ending> heard_;
  std::optional<Ending> ending_;
  BoxLink link_{loop_, spec_, events_, *this};
  Timer deadline_{loop_};  // For whatever the box now waits for.

 private:
  Task<> ReportStarted();
  Task<> SettlePause();
  void WatchIfIdle();
  Task<> WatchIdleness(Duration idle);

  bool is_started_ = false;
  bool is_closed_ = false;
  bool is_paused_;
  uint64_t pause_requests_ = 0;
  bool has_stirred_ = false;  // Since the last sample of its activity.
  TaskGroup starting_;
  TaskGroup settling_;
  TaskGroup idling_;
};

}  // namespace bulkhead::sandbox
