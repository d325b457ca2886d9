#include "frontends/cli/session_printer.h"

#include "frontends/cli/describe.h"

namespace bulkhead::cli {

SessionPrinter::SessionPrinter(agentlink::Channel& channel, Console& console,
                               const control::SessionInfo& session)
    : channel_(channel), console_(console), session_(session.name), lines_(console.style()) {
  for (const control::AgentInfo& agent : session.agents) lines_.Expect(agent.name);
  Follow();
}

Result<void> SessionPrinter::OnAnswer(const agentlink::Answered& answered) {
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

Result<void> SessionPrinter::Finish() {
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

void SessionPrinter::PrintOutput(const control::Logs::Answer& page) {
  std::string text;
  for (const control::Output& piece : page.output) {
    text += lines_.Add(piece.agent, piece.stream, piece.data.data);
  }
  console_.Write(text);
  output_cursor_ = page.cursor;
}

Result<void> SessionPrinter::PrintEvents(const control::Events::Answer& page) {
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

Result<void> SessionPrinter::PrintGuardEvent(std::string_view name, const wire::Body& event) {
  if (name != core::ApprovalChanged::kEvent && name != core::Deadlocked::kEvent) return {};
  BH_ASSIGN(std::string text, DescribeEventPlainly(event.packed()));
  if (name == core::ApprovalChanged::kEvent) {
    BH_ASSIGN(const auto approval, wire::Decode<core::ApprovalChanged>(event.packed()));
    if (approval.state == "waiting") text += "; see: bulkhead approve " + session_;
  }
  console_.Say(text, Tone::kWarning);
  return {};
}

Result<void> SessionPrinter::CatchUpOutput(Instant until) {
  if (output_call_) channel_.Abandon(*std::exchange(output_call_, {}));
  while (true) {
    BH_ASSIGN(const auto page, channel_.Call(control::Logs{.cursor = output_cursor_}));
    PrintOutput(page);
    if (page.output.empty() || page.output.back().at > until) return {};
  }
}

void SessionPrinter::Follow() {
  if (!output_call_) {
    output_call_ = channel_.Start(control::Logs{.cursor = output_cursor_, .follow = true});
  }
  if (!event_call_) {
    event_call_ =
        channel_.Start(control::Events{.cursor = event_cursor_, .lives = true, .follow = true});
  }
}

}  // namespace bulkhead::cli
