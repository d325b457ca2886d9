#include "frontends/cli/replayer.h"

#include "base/units.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/service_events.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::cli {
namespace {

constexpr Duration kLeastTimeout = std::chrono::seconds(30);
constexpr Duration kMostExtraTimeout = std::chrono::minutes(10);
// How long to wait for more from an agent that has settled all its mail and does not ask for the
// next.
constexpr Duration kQuietPeriod = std::chrono::seconds(1);
constexpr Duration kCheckInterval{20};

}  // namespace

Result<std::optional<Divergence>> Replayer::Run() {
  Result<std::optional<Divergence>> found = std::nullopt;
  Instant last_action = script_.lines.front().at;
  for (const ReplayScript::Line& line : script_.lines) {
    const Duration timeout =
        timeout_.value_or(kLeastTimeout + std::min(3 * (line.at - last_action), kMostExtraTimeout));
    if (const auto* input = std::get_if<core::ReplayInput>(&line.what)) {
      BH_TRY(Give(*input, line.came_back));
      continue;
    }
    const auto* action = std::get_if<RecordedAction>(&line.what);
    found = action != nullptr ? Expect(*action, timeout)
                              : ExpectEnd(std::get<RecordedEnd>(line.what), timeout);
    if (!found) return found;
    if (*found) break;
    last_action = line.at;
  }
  BH_TRY(channel_.Call(control::Down{}));
  BH_TRY(CatchUp());
  return found;
}

Result<void> Replayer::Give(core::ReplayInput input, bool came_back) {
  const auto translate = [&](std::optional<wire::MessageId>& id) {
    const auto known = id ? in_replay_.find(*id) : in_replay_.end();
    id = known == in_replay_.end() ? std::nullopt : std::optional(known->second);
  };
  if (input.start) {
    ended_.reset();
    unread_.clear();
  }
  translate(input.cancel);
  if (input.cancel) unread_.erase(*input.cancel);
  if (input.answer) input.answer->id = in_replay_[input.answer->id];
  if (input.mail) {
    last_mail_ = input.mail;
    translate(input.mail->cause);
    translate(input.mail->reply_to);
  }
  BH_ASSIGN(const auto given, channel_.Call(snapshots::Cue{std::move(input)}));
  if (!given.message) return {};
  ++mail_given_;
  unread_.insert(*given.message);
  in_replay_[last_mail_->id] = *given.message;
  in_original_[*given.message] = last_mail_->id;
  if (came_back) may_come_back_.insert(*given.message);
  return {};
}

Result<std::optional<Divergence>> Replayer::Expect(const RecordedAction& expected,
                                                   Duration timeout) {
  const Clock::time_point until = Clock::now() + timeout;
  while (actions_.empty() && !ended_ && Clock::now() < until) BH_TRY(Listen(until));
  if (actions_.empty()) {
    return Divergence{expected, std::nullopt,
                      ended_.value_or("did nothing more for " + FormatDuration(timeout)),
                      last_mail_};
  }
  RecordedAction actual = std::move(actions_.front());
  actions_.pop_front();
  if (!actual.IsLike(expected)) return Divergence{expected, std::move(actual), "", last_mail_};
  if (actual.kind == RecordedAction::Kind::kExit && !unread_.empty()) {
    return Divergence{expected, std::nullopt, "exited without reading all its mail", last_mail_};
  }
  if (actual.kind != RecordedAction::Kind::kReply) in_replay_[expected.id] = actual.id;
  ++actions_matched_;
  return std::nullopt;
}

// Waits until the agent is idle, acts or ends. Returns whether it has settled all its mail.
Result<bool> Replayer::AwaitIdle(Duration timeout) {
  const Clock::time_point limit = Clock::now() + timeout;
  bool is_done = false;
  for (Clock::time_point until = limit; actions_.empty() && !ended_ && Clock::now() < until;) {
    BH_ASSIGN(const control::SessionInfo session, LookUpSession(channel_));
    const auto agent =
        std::ranges::find(session.agents, script_.instance, &control::AgentInfo::name);
    if (agent == session.agents.end()) break;
    is_done = agent->mail + agent->held == 0;
    until = is_done ? std::min(until, Clock::now() + kQuietPeriod) : limit;
    BH_TRY(Listen(Clock::now() + kCheckInterval));
    if (is_done && agent->receiving) break;
  }
  BH_TRY(CatchUp());
  return unread_.empty() && (is_done || ended_);
}

// What an agent would have gone on to do, had it not been stopped at work, is no difference.
Result<std::optional<Divergence>> Replayer::ExpectEnd(const RecordedEnd& recorded_end,
                                                      Duration timeout) {
  if (!recorded_end.was_at_work) {
    BH_ASSIGN(const bool is_done, AwaitIdle(timeout));
    // It may have been about to exit by itself when it was stopped.
    const bool has_finished = ended_ == "exited with code 0";
    if (!actions_.empty() &&
        !(has_finished && actions_.front().kind == RecordedAction::Kind::kExit)) {
      return Divergence{{}, actions_.front(), "", last_mail_};
    }
    if (ended_ && !has_finished && !recorded_end.was_crash)
      return Divergence{{}, {}, *ended_, last_mail_};
    if (!is_done) return Divergence{{}, {}, "left mail that the original settled", last_mail_};
  }
  BH_TRY(channel_.Call(snapshots::Cue{{.stop = true}}));
  while (!ended_) BH_TRY(Listen(Clock::now() + kLeastTimeout));
  actions_.clear();
  return std::nullopt;
}

Result<void> Replayer::Listen(Clock::time_point until) {
  if (!event_call_) {
    event_call_ = channel_.Start(control::Events{.cursor = event_cursor_, .follow = true});
  }
  if (!output_call_) {
    output_call_ = channel_.Start(control::Logs{.cursor = output_cursor_, .follow = true});
  }
  BH_ASSIGN(const std::optional<agentlink::Answered> answered, channel_.Next(until));
  if (answered && answered->call == event_call_) return OnEvents(*answered);
  if (answered && answered->call == output_call_) BH_TRY(OnOutput(*answered));
  return {};
}

Result<void> Replayer::CatchUp() {
  for (auto* call : {&event_call_, &output_call_}) {
    if (*call) channel_.Abandon(*std::exchange(*call, {}));
  }
  for (bool more = true; more;) {
    const uint64_t before = event_cursor_;
    BH_ASSIGN(const auto events, channel_.Finish(channel_.Start(control::Events{before})));
    BH_TRY(OnEvents(events));
    BH_ASSIGN(const auto output,
              channel_.Finish(channel_.Start(control::Logs{.cursor = output_cursor_})));
    BH_ASSIGN(more, OnOutput(output));
    more = ended_ && (more || event_cursor_ != before);
  }
  if (ended_) console_.Write(lines_.FinishAll());
  return {};
}

Result<void> Replayer::OnEvents(const agentlink::Answered& answered) {
  event_call_.reset();
  BH_ASSIGN(const auto page, answered.As<control::Events::Answer>());
  event_cursor_ = page.cursor;
  for (const wire::Body& event : page.events) BH_TRY(OnEvent(event));
  if (page.stopped && !ended_) ended_ = "was stopped";
  return {};
}

Result<void> Replayer::OnEvent(const wire::Body& event) {
  BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(event.packed()));
  bool is_news = header.event == core::Denied::kEvent;
  if (header.event == egress::Played::kEvent) {
    BH_ASSIGN(const auto played, wire::Decode<egress::Played>(event.packed()));
    is_news = !played.same;
  } else if (header.event == core::Delivered::kEvent) {
    BH_ASSIGN(const auto delivered, wire::Decode<core::Delivered>(event.packed()));
    unread_.erase(delivered.id);
  } else if (header.event == core::LifeEnded::kEvent) {
    BH_ASSIGN(const auto ended, wire::Decode<core::LifeEnded>(event.packed()));
    ended_ = ended.how;
  }
  if (is_news) {
    BH_ASSIGN(const std::string text, DescribeEventPlainly(event.packed()));
    console_.Say("warning: " + text, Tone::kWarning);
  }
  BH_ASSIGN(std::optional<RecordedAction> action, RecordedAction::Of(event, script_.instance));
  if (!action) return {};
  const auto mail = in_original_.find(action->id);
  if (action->kind == RecordedAction::Kind::kGiveBack && may_come_back_.contains(action->id))
    return {};
  if (mail == in_original_.end()) {
    if (action->kind == RecordedAction::Kind::kGiveBack) return {};
  } else if (action->kind == RecordedAction::Kind::kSend ||
             action->kind == RecordedAction::Kind::kAsk) {
    return {};  // This is a recorded input: mail that the agent once sent to itself.
  } else {
    action->id = mail->second;
  }
  actions_.push_back(std::move(*action));
  return {};
}

Result<bool> Replayer::OnOutput(const agentlink::Answered& answered) {
  output_call_.reset();
  BH_ASSIGN(const auto page, answered.As<control::Logs::Answer>());
  output_cursor_ = page.cursor;
  for (const control::Output& piece : page.output) {
    console_.Write(lines_.Add(piece.agent, piece.stream, piece.data.data));
  }
  return !page.output.empty();
}

}  // namespace bulkhead::cli
