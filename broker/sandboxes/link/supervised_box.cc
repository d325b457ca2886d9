#include "broker/sandboxes/link/supervised_box.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {
namespace {

// An idle agent uses less than this share of one CPU between two samples. It leaves room for a
// runtime's timers and collector.
constexpr double kIdleShare = 0.01;
constexpr int kSamplesPerIdle = 4;
constexpr Duration kShortestSampleStep(50);
constexpr Duration kLongestSampleStep = std::chrono::seconds(5);

}  // namespace

SupervisedBox::SupervisedBox(Loop& loop, LifeSpec spec, BoxEvents events, bool is_adopted,
                             bool is_paused)
    : loop_(loop),
      spec_(std::move(spec)),
      events_(std::move(events)),
      is_adopted_(is_adopted),
      is_paused_(is_paused) {}

void SupervisedBox::UseSeed(const SeedDelivery& delivery) {
  spec_.seed = delivery.seed;
  for (const std::string& conflict : delivery.conflicts) {
    if (spec_.log) spec_.log->Note(spec_.number, conflict);
  }
}

void SupervisedBox::ConcludeFromFolder() {
  if (const std::optional<Ending> ending = folder_.ReadEnding()) return Conclude(*ending);
  if (access(folder_.told().c_str(), F_OK) != 0) Conclude({Cause::kNeverRan});
}

void SupervisedBox::Greet(const Layout& layout) {
  if (!is_killed_) deadline_.Cancel();
  if (is_adopted_) return link_.GreetAgain();
  if (const Result<void> started = link_.GreetAndStart(layout); !started) {
    Conclude({Cause::kNoSandbox, 0, started.error().message});
  }
}

void SupervisedBox::OnRunning() {
  if (starting_.empty() && !is_started_) starting_.Spawn(ReportStarted());
}

// It waits for one turn of the loop, so it comes before an ending that the link hears next.
Task<> SupervisedBox::ReportStarted() {
  co_await loop_.Yield();
  is_started_ = true;
  if (!is_closed_) OnStarted();
  is_paused_ ? RequestPause() : WatchIfIdle();
  if (const std::function<void()> started = events_.started) started();
}

void SupervisedBox::SetPaused(bool paused) {
  if (paused == is_paused_ || is_closed_ || (paused && is_killed_)) return;
  is_paused_ = paused;
  RequestPause();
}

void SupervisedBox::RequestPause() {
  if (is_closed_) return;
  idling_.Cancel();
  ++pause_requests_;
  if (settling_.empty()) settling_.Spawn(SettlePause());
}

// Requests that come while one is being applied are met together by the next round.
Task<> SupervisedBox::SettlePause() {
  co_await loop_.Yield();
  PauseOutcome outcome;
  for (uint64_t met = 0; met != pause_requests_;) {
    met = pause_requests_;
    outcome = co_await ApplyPause(is_paused_);
  }
  if (!outcome.result) is_paused_ = outcome.is_paused;
  settling_.Cancel();  // So that the event may ask for another change.
  WatchIfIdle();
  if (events_.pause_settled) events_.pause_settled(outcome.result);
}

void SupervisedBox::WatchIfIdle() {
  if (!spec_.agent.idle || !events_.idle || !is_started_ || is_closed_ || is_paused_) return;
  if (idling_.empty() && !is_settling()) idling_.Spawn(WatchIdleness(*spec_.agent.idle));
}

Task<> SupervisedBox::WatchIdleness(Duration idle) {
  using Clock = std::chrono::steady_clock;
  const Duration step = std::clamp(idle / kSamplesPerIdle, kShortestSampleStep, kLongestSampleStep);
  const double share = kIdleShare * std::min(spec_.agent.limits.cpus.value_or(1), 1.0);
  double cpu_seconds = 0;
  Clock::time_point sampled_at;
  Clock::time_point quiet_since;
  has_stirred_ = true;  // The first sample has nothing to be compared with.
  co_await loop_.Yield();
  while (!ending_ && !is_killed_) {
    const CpuActivity sample = co_await SampleCpu();
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> elapsed = now - std::exchange(sampled_at, now);
    // Without a cgroup the sum falls when a process ends unreaped, which is activity too.
    const double used = std::abs(sample.seconds - std::exchange(cpu_seconds, sample.seconds));
    // Being busy now spoils the next step too, or the quiet would count from before the work ended.
    const bool is_busy = events_.is_busy && events_.is_busy();
    if (std::exchange(has_stirred_, is_busy) || is_busy || used > elapsed.count() * share) {
      quiet_since = now;
    } else if (now - quiet_since >= idle && !sample.is_working) {
      quiet_since = now;
      events_.idle();
    }
    co_await loop_.Sleep(step);
  }
}

void SupervisedBox::Kill() {
  SetPaused(false);
  Stop();
}

void SupervisedBox::Stop() {
  if (!ending_ && !std::exchange(is_killed_, true)) OnKill();
}

void SupervisedBox::Conclude(Ending ending) {
  if (ending_) return;
  Record(std::move(ending));
  deadline_.Cancel();
  OnConcluded();
}

// Until the store has the ending, this file is its only trace. If the disk refuses it, a crash in
// that time makes the life lost.
void SupervisedBox::Record(Ending ending) {
  ending_ = std::move(ending);
  link_.StopListening();
  if (ending_->cause == Cause::kLost || ending_->cause == Cause::kNeverRan) return;
  static_cast<void>(ReplaceFile(folder_.ending(), wire::Encode(*ending_), /*sync=*/false));
}

void SupervisedBox::CloseLink() {
  is_closed_ = true;
  deadline_.Cancel();
  settling_.Cancel();
  idling_.Cancel();
  link_.EndChannels(ending_->Describe());
  link_.Close();
}

void SupervisedBox::ReportEnded(const Ending& ending) {
  const std::function<void(const Ending&)> ended = events_.ended;
  ended(ending);
}

}  // namespace bulkhead::sandbox
