// The members of RunningLife that bear on when it may end, and on whose fault its end is.

#include "base/format.h"
#include "broker/core/policy.h"
#include "broker/sessions/hosted_session.h"
#include "broker/sessions/shutdown_grace.h"

namespace bulkhead::sessions {
namespace {

constexpr Duration kVisitorCheck{100};

}  // namespace

Duration RunningLife::NoteAgentEnded(const sandbox::Ending& ending) {
  const bool has_exited = ending.cause == sandbox::Cause::kExited;
  const bool is_signalled = ending.cause == sandbox::Cause::kSignalled;
  if (kind_ == Kind::kVisit || (!has_exited && !is_signalled)) return {};
  const std::optional<int32_t> number = ending.number;
  if (has_exited ? EndedByStopSignal(number, {}) : EndedByStopSignal({}, number)) {
    return kGraceAfterSignal;
  }
  // The agent's own processes are dead by now, so it cannot be the cause of a shortage.
  const bool has_failed = has_exited ? ending.number != 0 : ending.number == SIGABRT;
  if (has_failed) shortage_ = services_.shortages.BehindFailedProgram();
  const core::SessionView* core = session_.view();
  const bool is_at_stake = core != nullptr && core->HasMailAtStake(place_.life);
  return has_exited && is_at_stake && !shortage_ ? kGraceAfterExit : Duration();
}

void RunningLife::SettleShortage(const sandbox::Ending& ending) {
  if (sandbox::IsLimit(ending.cause) || ending.cause == sandbox::Cause::kInterrupted) {
    return shortage_.reset();
  }
  const bool never_started =
      ending.cause == sandbox::Cause::kNoSandbox || ending.cause == sandbox::Cause::kNoProgram;
  // A supervisor that claims so while the life holds a message is lying.
  const core::SessionView* core = session_.view();
  if (!never_started || (core != nullptr && core->IsAtWork(place_.life))) return;
  shortage_ = services_.shortages.BehindFailedStart(ending);
  // A provider that has never answered is more likely missing than down for a while.
  if (ending.refusal && session_.lives().proven_kinds().contains(life_->status().kind)) {
    shortage_ = Format("a box of {}", life_->status().kind);
  }
}

bool RunningLife::IsInterrupted() const { return life_ && life_->IsInterrupted(); }

bool RunningLife::IsEnding() const {
  return has_ended() || (life_ && life_->is_ending()) || IsInterrupted();
}

void RunningLife::KeepWhileEntered() {
  const topologies::Agent* agent = session_.FindAgent(core::AgentOf(place_.instance));
  if (kind_ == Kind::kVisit || agent == nullptr || !core::IsElastic(*agent)) return;
  (void)session_.ChangeSoon(core::NoteEntered{place_.life, true});
  visitor_check_.Set(kVisitorCheck, [this] {
    if (has_ended()) return;
    if (!started_ || life_->visitors() + life_->detached() > 0) return KeepWhileEntered();
    (void)session_.Change(core::NoteEntered{place_.life, false});
  });
}

}  // namespace bulkhead::sessions
