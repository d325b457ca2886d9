#include <algorithm>
#include <array>
#include <map>

#include "agentlink/channel/channel.h"
#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/agent_lines.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/inbox.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/start_session.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

using agentlink::Answered;
using agentlink::Channel;
using control::AgentInfo;
using control::SessionInfo;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPollInterval{1};

// When the session is removed at the end.
enum class CleanUp { kIfSaved, kNever, kAlways };

// Whether the lead answered or failed its request, rather than ending without a reply.
bool IsVerdict(const wire::Reply& reply) {
  return reply.ended != wire::Ended::kGone && reply.ended != wire::Ended::kLost;
}

bool LeadWaits(const SessionInfo& session) {
  return std::ranges::any_of(session.agents, [&](const AgentInfo& agent) {
    return agent.receiving && agent.name.substr(0, agent.name.find('.')) == session.lead;
  });
}

// Prints the agents' output, their failures and restarts, and what waits for approval. It keeps
// two calls in flight on a channel that it shares.
class SessionPrinter {
 public:
  SessionPrinter(agentlink::Channel& channel, Console& console, const control::SessionInfo& session)
      : channel_(channel), console_(console), session_(session.name), lines_(console.style()) {
    for (const control::AgentInfo& agent : session.agents) lines_.Expect(agent.name);
    Follow();
  }

  // Ignores the answer to any other call on the channel.
  Result<void> OnAnswer(const agentlink::Answered& answered) {
    if (answered.call == output_call_) {
      output_call_.reset();
      BH_ASSIGN(const auto page, answered.As<control::Logs::Answer>());
      PrintOutput(page);
      stopped_ |= page.stopped;
    } else if (answered.call == event_call_) {
      event_call_.reset();
      BH_ASSIGN(const auto page, answered.As<control::Events::Answer>());
      BH_TRY(PrintEvents(page));
      stopped_ |= page.stopped;
    }
    if (!stopped_) Follow();
    return {};
  }

  bool stopped() const { return stopped_; }

  // Call once the session has stopped, to print what is left.
  Result<void> Finish() {
    if (event_call_) channel_.Abandon(*std::exchange(event_call_, {}));
    for (bool more = true; more;) {
      BH_ASSIGN(const auto page,
                channel_.Call(control::Events{.cursor = event_cursor_, .lives = true}));
      more = !page.stopped && page.cursor != event_cursor_;
      BH_TRY(PrintEvents(page));
    }
    BH_TRY(CatchUpOutput(Instant::max()));
    console_.Write(lines_.FinishAll());
    return {};
  }

 private:
  void PrintOutput(const control::Logs::Answer& page) {
    std::string text;
    for (const control::Output& piece : page.output) {
      text += lines_.Add(piece.agent, piece.stream, piece.data.data);
    }
    console_.Write(text);
    output_cursor_ = page.cursor;
  }

  Result<void> PrintEvents(const control::Events::Answer& page) {
    event_cursor_ = page.cursor;
    for (const wire::Body& event : page.events) {
      BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(event.packed()));
      BH_TRY(PrintGuardEvent(header.event, event));
      if (header.event == core::FellBack::kEvent) {
        BH_ASSIGN(const auto fell, wire::Decode<core::FellBack>(event.packed()));
        console_.Say("warning: " + DescribeFallback(fell), Tone::kWarning);
      }
      if (header.event == core::SessionChanged::kEvent) {
        BH_ASSIGN(const auto changed, wire::Decode<core::SessionChanged>(event.packed()));
        if (changed.state == "paused") {
          console_.Say("paused: " + Printable(changed.why.value_or("all agents")), Tone::kWarning);
        }
      }
      if (header.event != core::LifeEnded::kEvent) continue;
      BH_ASSIGN(const auto ended, wire::Decode<core::LifeEnded>(event.packed()));
      // The agent's last output comes first, and must not run into that of its next life.
      BH_TRY(CatchUpOutput(header.at));
      console_.Write(lines_.Finish(ended.agent));
      if (!ended.ok || ended.restart_in_ms) {
        console_.Say(DescribeEnd(ended), ended.ok ? Tone::kFaint : Tone::kWarning);
      }
    }
    return {};
  }

  Result<void> PrintGuardEvent(std::string_view name, const wire::Body& event) {
    if (name != core::ApprovalChanged::kEvent && name != core::Deadlocked::kEvent) return {};
    BH_ASSIGN(std::string text, DescribeEventPlainly(event.packed()));
    if (name == core::ApprovalChanged::kEvent) {
      BH_ASSIGN(const auto approval, wire::Decode<core::ApprovalChanged>(event.packed()));
      if (approval.state == "waiting") text += "; see: bulkhead approve " + session_;
    }
    console_.Say(text, Tone::kWarning);
    return {};
  }

  Result<void> CatchUpOutput(Instant until) {
    if (output_call_) channel_.Abandon(*std::exchange(output_call_, {}));
    while (true) {
      BH_ASSIGN(const auto page, channel_.Call(control::Logs{.cursor = output_cursor_}));
      PrintOutput(page);
      if (page.output.empty() || page.output.back().at > until) return {};
    }
  }

  void Follow() {
    if (!output_call_) {
      output_call_ = channel_.Start(control::Logs{.cursor = output_cursor_, .follow = true});
    }
    if (!event_call_) {
      event_call_ =
          channel_.Start(control::Events{.cursor = event_cursor_, .lives = true, .follow = true});
    }
  }

  agentlink::Channel& channel_;
  Console& console_;
  std::string session_;
  AgentLines lines_;
  std::optional<std::string> output_cursor_;
  std::optional<uint64_t> event_cursor_;
  std::optional<agentlink::CallId> output_call_;
  std::optional<agentlink::CallId> event_call_;
  bool stopped_ = false;
};

// Stays with a session from its start to its end.
class ForegroundRun {
 public:
  ForegroundRun(Channel& channel, Console& console, const StartedSession& started_session,
                fs::path out, bool unsafe_symlinks)
      : channel_(channel),
        console_(console),
        name_(started_session.session.name),
        request_(started_session.request),
        lead_may_wait_(started_session.session.lead && !request_),
        printer_(channel, console, started_session.session),
        inbox_(channel, console, name_, std::move(out), unsafe_symlinks) {}

  // Returns when the lead answers, the session stops or a signal comes.
  Result<void> WaitForEnd(const Interruption& interruption) {
    if (request_) wait_ = channel_.Start(wire::Wait{{*request_}});
    const std::array wake = {interruption.fd()};
    auto next_poll = Clock::now() + kPollInterval;
    while (!printer_.stopped() && !(request_ && !wait_)) {
      interrupted_ = interruption.Happened();
      if (interrupted_) break;
      if (Clock::now() >= next_poll) {
        if (!status_call_) status_call_ = channel_.Start(control::Ps{});
        next_poll = Clock::now() + kPollInterval;
      }
      BH_ASSIGN(const std::optional<Answered> answered, channel_.Next(next_poll, wake));
      if (answered) BH_TRY(OnAnswer(*answered));
    }
    return {};
  }

  // Stops the session, and takes what is left of its output and mail, and the answer.
  Result<void> Stop() {
    console_.Progress("stopping " + name_);
    control::Down down;
    if (reply_) down.why = reply_->ok ? "the lead answered" : DescribeFailure(*reply_);
    if (reply_ && IsVerdict(*reply_)) down.ok = reply_->ok;
    BH_TRY(channel_.Call(down));
    BH_TRY(printer_.Finish());
    BH_TRY(inbox_.Finish());
    console_.Progress("");
    if (!request_ || reply_) return {};
    if (wait_) channel_.Abandon(*wait_);
    wait_ = channel_.Start(wire::Wait{{*request_}});
    BH_ASSIGN(const Answered last, channel_.Finish(*wait_));
    return OnReply(last);
  }

  // Delivers the answer, removes or keeps the session, and gives the exit code.
  Result<int> ReportAndCleanUp(CleanUp clean_up) {
    BH_ASSIGN(const SessionInfo session, LookUpSession(channel_));
    const Result<void> delivered = Deliver();
    const std::optional<std::string> failure =
        delivered ? WhyItFailed(session) : delivered.error().message;
    if (failure) console_.Say(Format("{} failed: {}", name_, *failure), Tone::kBad);
    bool kept = clean_up == CleanUp::kNever || (failure && clean_up != CleanUp::kAlways);
    if (kept) {
      const std::string volumes =
          session.kept_volumes > 0 ? ", with " + Count(session.kept_volumes, "kept volume") : "";
      console_.Say(
          Format("{} is stopped and its data is kept{}\n{}", name_, volumes, NextStepsHint(name_)));
    } else {
      BH_ASSIGN(const auto removal, channel_.Call(control::Remove{clean_up == CleanUp::kIfSaved}));
      kept = removal.kept.has_value();
      if (!removal.unsaved.empty()) {
        console_.Say(removal.kept.value_or(DescribeRemoval(name_, Join(removal.unsaved, "; "))),
                     Tone::kWarning);
      }
    }
    WarnOfDeadLetters(session, kept);
    if (session.approvals > 0 && kept) {
      console_.Say(Format("{0} ended with {1} not yet approved; see: bulkhead approve {0}", name_,
                          Count(session.approvals, "message")),
                   Tone::kWarning);
    }
    return failure ? 1 : 0;
  }

 private:
  Result<void> OnAnswer(const Answered& answered) {
    if (answered.call == wait_) return OnReply(answered);
    if (answered.call == status_call_) return OnStatus(answered);
    BH_TRY(inbox_.OnAnswer(answered));
    return printer_.OnAnswer(answered);
  }

  Result<void> OnReply(const Answered& answered) {
    wait_.reset();
    auto ended = answered.As<wire::Wait::Answer>();
    if (ended && !ended->replies.empty()) reply_ = std::move(ended->replies.front());
    if (ended || ended.error().code == Code::kStopped) return {};
    return ended.error();
  }

  Result<void> OnStatus(const Answered& answered) {
    status_call_.reset();
    BH_ASSIGN(const auto answer, answered.As<control::Ps::Answer>());
    for (const SessionInfo& session : answer.sessions) {
      const auto running =
          std::ranges::count(session.agents, control::AgentState::kRunning, &AgentInfo::state);
      const auto age = std::chrono::round<std::chrono::seconds>(Now() - session.created_at);
      console_.Progress(Format("{}: {} running, {}; Ctrl-C stops it", name_,
                               Count(running, "agent"), FormatDuration(age)));
      PrintLastingWarnings(session.warnings);
      if (!lead_may_wait_ || !LeadWaits(session)) continue;
      lead_may_wait_ = false;
      console_.Say(Format("the lead, {0}, is waiting for mail, and `run` was given no MESSAGE\n"
                          "send it one with: bulkhead ask {1} {0} BODY",
                          *session.lead, name_),
                   Tone::kWarning);
    }
    return {};
  }

  // Agents wait for each other briefly all the time, so only a warning that lasts is printed, and
  // only once.
  void PrintLastingWarnings(const std::vector<std::string>& warnings) {
    constexpr int kPollsBeforeWarning = 3;
    std::map<std::string, int> lasting;
    for (const std::string& warning : warnings) {
      const int polls = lasting[warning] = warnings_[warning] + 1;
      if (polls == kPollsBeforeWarning) console_.Say(Printable(warning), Tone::kWarning);
    }
    warnings_ = std::move(lasting);
  }

  Result<void> Deliver() {
    if (reply_) {
      inbox_.Save(reply_->artifacts);
      // A reader that has closed the pipe has all that it wants.
      const Result<void> printed = PrintBody(reply_->body);
      if (!printed && printed.error().code != Code::kCancelled) {
        return Fail(Code::kFailed,
                    "the answer was not printed: {}\nget it with: bulkhead wait {} {}",
                    printed.error().message, name_, reply_->id.ToString());
      }
    }
    if (!inbox_.all_saved()) return Error{Code::kFailed, "not every attachment was saved"};
    return {};
  }

  std::optional<std::string> WhyItFailed(const SessionInfo& session) const {
    if (interrupted_) return "it was interrupted";
    if (reply_ && reply_->ok) return std::nullopt;
    if (reply_ && IsVerdict(*reply_)) return DescribeFailure(*reply_);
    if (session.ok.value_or(false)) return std::nullopt;
    if (reply_ && !session.ok) return DescribeFailure(*reply_);
    return session.ended.value_or("it was stopped from outside");
  }

  void WarnOfDeadLetters(const SessionInfo& session, bool kept) {
    // An opening message that died is no news.
    const uint64_t own = reply_ && !IsVerdict(*reply_) ? 1 : 0;
    if (session.dead_letters <= own) return;
    console_.Say(Format("{} has {}; {}", name_, Count(session.dead_letters, "dead letter"),
                        kept ? "see: bulkhead dead list " + name_ : "--keep would keep them"),
                 Tone::kWarning);
  }

  Channel& channel_;
  Console& console_;
  std::string name_;
  std::optional<wire::MessageId> request_;
  bool lead_may_wait_;
  SessionPrinter printer_;
  Inbox inbox_;
  std::optional<agentlink::CallId> wait_;
  std::optional<agentlink::CallId> status_call_;
  std::optional<wire::Reply> reply_;
  std::map<std::string, int> warnings_;  // For how many polls each has lasted.
  bool interrupted_ = false;
};

Result<int> RunToEnd(ForegroundRun& foreground, const Interruption& interruption,
                     CleanUp clean_up) {
  const Result<void> waited = foreground.WaitForEnd(interruption);
  // Whatever went wrong, agents must not run on unwatched if they can be stopped.
  if (waited || waited.error().code != Code::kUnavailable) BH_TRY(foreground.Stop());
  BH_TRY(waited);
  return foreground.ReportAndCleanUp(clean_up);
}

Result<int> RunSession(const Arguments& arguments) {
  if (arguments.Has("--keep") && arguments.Has("--rm")) {
    return Error{Code::kInvalid, "give --keep or --rm, not both"};
  }
  CleanUp clean_up = arguments.Has("--keep") ? CleanUp::kNever : CleanUp::kIfSaved;
  if (arguments.Has("--rm")) clean_up = CleanUp::kAlways;
  BH_ASSIGN(StartOptions options, StartOptions::Prepare(arguments));
  options.up.only_new = true;
  options.up.end_when_idle = true;
  options.up.hold = true;  // So that no agent runs on unwatched if `up` is interrupted.
  const std::optional<std::string> out = arguments.Find("--out");
  if (out) BH_TRY(PrepareOutFolder(*out));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  Console console;
  BH_ASSIGN(const StartedSession started_session,
            StartSession(*channel, std::move(options), arguments, interruption, console));
  const std::string& name = started_session.session.name;
  console.Say(Format("started session {}", name), Tone::kFaint);
  console.Progress("");

  ForegroundRun foreground(*channel, console, started_session, out.value_or("."),
                           GetOptionsOf(arguments).unsafe_symlinks);
  Result<int> exit_code = RunToEnd(foreground, interruption, clean_up);
  if (exit_code) return exit_code;
  console.Progress("");
  if (exit_code.error().code == Code::kNotFound) {
    console.Say(name + " failed: it was removed from outside", Tone::kBad);
  } else {
    console.Say(Format("{} failed: {}\n{}", name, exit_code.error().message, NextStepsHint(name)),
                Tone::kBad);
  }
  return 1;
}

}  // namespace

Command RunCommand() {
  std::vector<Parameter> parameters =
      StartParameters(Parameter::Positional("FILE", "The topology"));
  parameters.push_back(
      Parameter::Option("--out", "DIR", "Where attachments are saved; by default here"));
  parameters.push_back(UnsafeSymlinksParameter());
  parameters.push_back(Parameter::Flag("--keep", "Keep the session's data after a success too"));
  parameters.push_back(Parameter::Flag(
      "--rm", "Remove the session at the end, even with unsaved work or after a failure"));
  return {.name = "run",
          .summary = "Run a session to its end, and print the lead's answer",
          .details =
              "Agents' output and the operator's mail go to stderr. It ends when the lead answers "
              "or exits, or with no lead when all agents have exited. Success removes the session, "
              "unless it has unsaved work; "
              "failure or Ctrl-C stops it and keeps its data. An attachment never replaces a file: "
              "a second report.md is saved as report.1.md.",
          .example =
              "bulkhead run team.yaml 'fix the parser'\n"
              "bulkhead run team.yaml --param branch=fix --secrets .env\n"
              "bulkhead run review.yaml --attach . --gitignore --out report",
          .parameters = std::move(parameters),
          .run = RunSession};
}

}  // namespace bulkhead::cli
