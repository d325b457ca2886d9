// The command `replay`, which runs one agent again on its recorded input, and compares what it does
// with the record.

#include <deque>
#include <map>
#include <set>

#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/agent_lines.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/hunks.h"
#include "frontends/cli/replay_script.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/start_session.h"
#include "frontends/cli/topology_file.h"
#include "protocol/control/calls.h"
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

// Where a replay first differed from its script.
struct Divergence {
  std::optional<RecordedAction> expected;  // Nothing if the original did no more.
  std::optional<RecordedAction> actual;
  std::string instead;  // Without `actual`: "sent nothing for 30s".
  std::optional<wire::Message> last_mail;
};

// Gives the agent each recorded input once all the actions before it have been repeated, and shows
// what the agent prints.
class Replayer {
 public:
  // `channel` must act in the replay's session. Without `timeout`, the wait for each step follows
  // the original's pace.
  Replayer(agentlink::Channel& channel, Console& console, const ReplayScript& script,
           std::optional<Duration> timeout)
      : channel_(channel), console_(console), script_(script), timeout_(timeout) {}

  Result<std::optional<Divergence>> Run() {
    Result<std::optional<Divergence>> found = std::nullopt;
    Instant last_action = script_.lines.front().at;
    for (const ReplayScript::Line& line : script_.lines) {
      const Duration timeout = timeout_.value_or(
          kLeastTimeout + std::min(3 * (line.at - last_action), kMostExtraTimeout));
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

  uint64_t mail_given() const { return mail_given_; }
  uint64_t actions_matched() const { return actions_matched_; }

 private:
  using Clock = std::chrono::steady_clock;

  Result<void> Give(core::ReplayInput input, bool came_back) {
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

  Result<std::optional<Divergence>> Expect(const RecordedAction& expected, Duration timeout) {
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

  // What an agent would have gone on to do, had it not been stopped at work, is no difference.
  Result<std::optional<Divergence>> ExpectEnd(const RecordedEnd& recorded_end, Duration timeout) {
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

  // Waits until the agent is idle, acts or ends. Returns whether it has settled all its mail.
  Result<bool> AwaitIdle(Duration timeout) {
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

  Result<void> Listen(Clock::time_point until) {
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

  Result<void> OnEvent(const wire::Body& event) {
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

  Result<void> CatchUp() {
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

  Result<void> OnEvents(const agentlink::Answered& answered) {
    event_call_.reset();
    BH_ASSIGN(const auto page, answered.As<control::Events::Answer>());
    event_cursor_ = page.cursor;
    for (const wire::Body& event : page.events) BH_TRY(OnEvent(event));
    if (page.stopped && !ended_) ended_ = "was stopped";
    return {};
  }

  Result<bool> OnOutput(const agentlink::Answered& answered) {
    output_call_.reset();
    BH_ASSIGN(const auto page, answered.As<control::Logs::Answer>());
    output_cursor_ = page.cursor;
    for (const control::Output& piece : page.output) {
      console_.Write(lines_.Add(piece.agent, piece.stream, piece.data.data));
    }
    return !page.output.empty();
  }

  agentlink::Channel& channel_;
  Console& console_;
  const ReplayScript& script_;
  std::optional<Duration> timeout_;
  AgentLines lines_{console_.style()};

  std::optional<agentlink::CallId> event_call_;
  std::optional<agentlink::CallId> output_call_;
  uint64_t event_cursor_ = 0;
  std::optional<std::string> output_cursor_;

  std::deque<RecordedAction> actions_;  // The replay's actions that are not yet compared.
  std::optional<std::string> ended_;    // How its life ended, once it has.
  std::map<wire::MessageId, wire::MessageId> in_replay_;  // The replay's ids, by the original's.
  // The original's ids of mail, by the replay's.
  std::map<wire::MessageId, wire::MessageId> in_original_;
  std::set<wire::MessageId> may_come_back_;
  std::set<wire::MessageId> unread_;
  std::optional<wire::Message> last_mail_;
  uint64_t mail_given_ = 0;
  uint64_t actions_matched_ = 0;
};

std::string DescribeDivergence(const std::string& instance, uint64_t step,
                               const Divergence& found) {
  std::string text = Format("{} differs at step {}", instance, step);
  if (const std::optional<wire::Message>& mail = found.last_mail) {
    text += Format("\n  last mail: {} from {}: {}", mail->id.ToString(), mail->from,
                   DescribeContent(mail->body, mail->artifacts));
  }
  text += Format("\n  original:  {}\n  replay:    {}\n",
                 found.expected ? found.expected->Describe() : "did nothing more",
                 found.actual ? found.actual->Describe() : Printable(found.instead));
  if (!found.expected || !found.actual) return text;
  const auto lines_of = [](const wire::Body& body) {
    const std::string lines = BodyText(body);
    return lines.ends_with('\n') ? lines : lines + '\n';
  };
  const std::string was = lines_of(found.expected->body);
  const std::string is = lines_of(found.actual->body);
  // The lines above have only the start of a body.
  constexpr size_t kSeenWhole = 60;
  if (std::max(was.size(), is.size()) <= kSeenWhole || !IsUtf8(was) || !IsUtf8(is)) return text;
  const Result<std::string> hunks = Hunks(was, is);
  return hunks ? text + PrintableLines(*hunks) : text;
}

Result<int> Replay(const Arguments& arguments) {
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  BH_ASSIGN(StartOptions options, StartOptions::PrepareForCopy(arguments));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const ReplayScript script, ReplayScript::Read(*channel, arguments.Text("AGENT")));
  BH_ASSIGN(const auto rehearsal,
            channel->Call(snapshots::Rehearse{script.instance, arguments.Find("--run"),
                                              arguments.Has("--offline")}));
  channel->SetSession(rehearsal.session_id);
  channel->Start(control::Tie{.hold = true});  // So that it goes with this process.
  Console console;
  if (!rehearsal.live_services.empty()) {
    console.Say(Format("warning: {} will really reach {}, for want of `record: true`; --offline "
                       "prevents that",
                       script.instance, Join(rehearsal.live_services)),
                Tone::kWarning);
  }
  options.up.name = rehearsal.session_id;
  Replayer replayer(*channel, console, script, timeout);
  const auto started = channel->Call(options.up);
  const Result<std::optional<Divergence>> found = started ? replayer.Run() : started.error();
  (void)channel->Call(control::Remove{});
  BH_TRY(found);
  if (*found) {
    BH_TRY(Print(DescribeDivergence(script.instance, replayer.actions_matched() + 1, **found)));
    return 1;
  }
  return ZeroOrError(PrintLine(Format("{} did the same: {}, on {}", script.instance,
                                      Count(replayer.actions_matched(), "step"),
                                      Count(replayer.mail_given(), "message"))));
}

}  // namespace

Command ReplayCommand() {
  return {
      .name = "replay",
      .summary = "Run one agent again on the mail that it got, and show where it differs",
      .details =
          "It runs alone, in a new sandbox, and is given the mail, replies and board writes of the "
          "journal, and the recorded answers of services with `record: true`. Nothing that it "
          "sends reaches anyone. The exit code is 1 at the first difference, and 0 if there is "
          "none.",
      .example =
          "bulkhead replay review coder\n"
          "bulkhead replay review coder team.yaml --offline\n"
          "bulkhead replay review coder --run 'agentlink serve -- sh -x work.sh'",
      .parameters =
          {SessionParameter(), Parameter::Positional("AGENT", "An agent or instance"),
           Parameter::Positional("FILE", "A topology with the agent's new code").Optional(),
           Parameter::Option("--run", "CMD", "A shell command, in place of the agent's"),
           Parameter::Flag("--offline", "Refuse it every service that is not recorded"),
           Parameter::Option("--timeout", "DURATION", "How long to wait for each step"),
           ParamParameter(), SecretsParameter(), SandboxParameter()},
      .run = Replay};
}

}  // namespace bulkhead::cli
