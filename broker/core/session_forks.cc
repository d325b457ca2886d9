// The members of Session for one that began as a copy of another: a fork or a rehearsal.

#include "base/format.h"
#include "broker/core/session_state.h"

namespace bulkhead::core {
namespace {

void EmptyMailbox(MessageFlow& post, const std::string& mailbox) {
  while (true) {
    std::optional<MessageId> head;
    post.mailboxes().VisitHeads(mailbox,
                                [&](const LaneName&, MessageId id, uint64_t) { head = id; });
    if (!head) return;
    post.Cancel(post.tickets().Get(*head));
  }
}

}  // namespace

std::shared_ptr<const topologies::Topology> ForRehearsal(const topologies::Topology& topology) {
  auto bare = std::make_shared<topologies::Topology>(topology);
  bare->budget = {};
  bare->timeout.reset();
  for (topologies::Agent& agent : bare->agents) {
    agent.budget = {};
    agent.attempts = 1;  // Each further one is a cue of its own.
  }
  return bare;
}

void Session::Detach(const std::string& why, Instant now) {
  state_->Act(now, [&] {
    state_->ForgetInterruption();
    state_->Stop(why, std::nullopt);
    state_->switchboard.EndAbsentClients(why);
    state_->switchboard.EndLife(kOperatorLife);
  });
  for (const InstanceRef& place : Lives()) LifeEnded(place.life, {}, now);
}

Result<std::optional<MessageId>> Session::TakeCue(ReplayInput cue, Instant now) {
  State& state = *state_;
  const std::optional<std::string>& name = state.context.soloist;
  if (!name) return Fail(Code::kDenied, "{} is no rehearsal, so it takes no cue", state.name);
  if (state.standing.course != RunPhase::kRunning) {
    return Fail(Code::kStopped, "{} is not running", state.name);
  }
  if (state.context.policy.FindAgent(AgentOf(*name)) == nullptr) {
    return Fail(Code::kNotFound, "the topology has no agent {}", AgentOf(*name));
  }
  std::optional<MessageId> sent;
  state.Act(now, [&] {
    if (state.roster.Find(*name) == nullptr) state.roster.Create(*name, std::string(kOperator));
    Instance& instance = *state.roster.Find(*name);
    const bool is_living = instance.phase == Phase::kLiving;
    if (cue.start && !is_living) {
      EmptyMailbox(state.post, *name);
      state.roster.EndBackoff(instance);
      state.roster.Start(instance, cue.start->template_);
    }
    if (cue.stop && is_living) state.roster.Stop(instance, StopReason::kDown);
    if (const auto ticket = cue.cancel ? state.post.tickets().Find(*cue.cancel) : std::nullopt) {
      state.post.Cancel(*ticket);
    }
    if (cue.write) state.boards.Commit(std::move(*cue.write));
    if (cue.answer) state.post.AnswerAs(std::move(*cue.answer));
    if (!cue.mail) return;
    wire::Message& mail = *cue.mail;
    const MessageKind kind = mail.request    ? MessageKind::kRequest
                             : mail.reply_to ? MessageKind::kReply
                                             : MessageKind::kPlain;
    sent = state.post.Send(
        {.from = std::move(mail.from),
         .to = std::move(mail.to),
         .body = std::move(mail.body),
         .artifacts = std::move(mail.artifacts),
         .cause = mail.cause,
         .reply_to = mail.reply_to,
         .error = std::move(mail.error),
         .rejected = mail.rejected},
        {.kind = kind, .mailbox = *name, .attempt = std::max(mail.attempt, 1U) - 1});
  });
  return sent;
}

}  // namespace bulkhead::core
