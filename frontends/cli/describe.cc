#include "frontends/cli/describe.h"

#include <ctime>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/control/service_events.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

constexpr size_t kBodyExcerpt = 160;

struct Sentence {
  std::string text;
  Tone tone = Tone::kPlain;
};

std::string TimeOfDay(Instant at) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(at);
  std::tm local{};
  localtime_r(&seconds, &local);
  return Format("{:02}:{:02}:{:02}.{:03}", local.tm_hour, local.tm_min, local.tm_sec,
                at.time_since_epoch().count() % 1000);
}

std::string After(std::string_view separator, const std::string& text) {
  return text.empty() ? "" : std::string(separator) + text;
}

Sentence Describe(const core::Sent& sent) {
  const std::string what = sent.reply_to  ? "reply to " + sent.reply_to->ToString()
                           : sent.request ? "request"
                                          : "message";
  return {Format("{} -> {}  {} {}{}{}", sent.from, sent.to, sent.id.ToString(), what,
                 sent.cause ? " after " + sent.cause->ToString() : "",
                 After(": ", DescribeContent(sent.body, sent.artifacts)))};
}

Sentence Describe(const core::Delivered& delivered) {
  return {Format("{} received {}{}{}", delivered.to, delivered.id.ToString(),
                 delivered.copy_of ? ", a copy of " + delivered.copy_of->ToString() : "",
                 delivered.attempt > 1 ? Format(" (attempt {})", delivered.attempt) : ""),
          Tone::kFaint};
}

Sentence Describe(const core::Returned& returned) {
  return {Format("{} came back{}{}", returned.id.ToString(), After(" from ", returned.from),
                 After(": ", returned.error)),
          Tone::kWarning};
}

Sentence Describe(const core::Denied& denied) {
  return {Format("{} -> {}  denied: {}", denied.from, denied.to, denied.error), Tone::kBad};
}

Sentence Describe(const core::ApprovalChanged& approval) {
  const std::string what =
      approval.state == "waiting" ? "waits for approval" : "was " + approval.state;
  return {Format("{} from {} to {} {}{}", approval.id.ToString(), approval.from, approval.to, what,
                 After(": ", approval.reason.value_or(""))),
          Tone::kWarning};
}

Sentence Describe(const core::Deadlocked& deadlock) {
  return {Format("{} was refused a wait, for the deadlock {}", deadlock.from,
                 Join(deadlock.cycle, " → ")),
          Tone::kBad};
}

Sentence Describe(const core::BudgetChanged& budget) {
  return {budget.text, budget.state == "spent" ? Tone::kBad : Tone::kBold};
}

Sentence Describe(const core::BoardWritten& written) {
  const std::string where = Format("{} -> {}  ", written.by, written.board);
  if (written.deleted.value_or(false)) return {where + "deleted " + Excerpt(written.key)};
  return {Format("{}set {} (version {}){}", where, Excerpt(written.key), written.version,
                 After(": ", DescribeContent(written.value, written.artifacts)))};
}

Sentence Describe(const core::LockChanged& lock) {
  return {Format("{} {} {} on {}", lock.by, lock.locked ? "locked" : "unlocked", Excerpt(lock.key),
                 lock.board),
          Tone::kFaint};
}

Sentence Describe(const core::LifeStarted& started) {
  return {started.agent + " started", Tone::kFaint};
}

Sentence Describe(const core::LifeEnded& ended) {
  return {DescribeEnd(ended), ended.ok ? Tone::kFaint : Tone::kBad};
}

std::string DescribeUsage(const core::Usage& usage) {
  std::vector<std::string> parts = {Count(usage.messages, "message")};
  if (usage.chain) parts.push_back(Format("a chain of {}", *usage.chain));
  if (usage.cpu_ms) parts.push_back(FormatDuration(Duration(*usage.cpu_ms)) + " of CPU");
  if (usage.tokens > 0) parts.push_back(Count(usage.tokens, "token"));
  return Join(parts);
}

Sentence Describe(const core::FellBack& fell) { return {DescribeFallback(fell), Tone::kWarning}; }

Sentence Describe(const core::SessionChanged& changed) {
  return {"session " + changed.state + After(": ", changed.why.value_or("")) +
              (changed.usage ? "; it used " + DescribeUsage(*changed.usage) : ""),
          Tone::kBold};
}

Sentence Describe(const egress::Connected& connected) {
  return {Format("{} -> {}  connected to {}{}", connected.from, connected.to, connected.endpoint,
                 After(" at ", connected.address.value_or("")))};
}

Sentence Describe(const egress::Disconnected& ended) {
  return {Format("{} -> {}  disconnected from {} after {}, {} out, {} in{}", ended.from, ended.to,
                 ended.endpoint, FormatDuration(ended.duration_ms), FormatSize(ended.bytes_out),
                 FormatSize(ended.bytes_in), After(": ", ended.error.value_or(""))),
          ended.error ? Tone::kWarning : Tone::kFaint};
}

Sentence Describe(const egress::Unrecorded& unrecorded) {
  return {Format("{} was too fast to record: {} and {} are left out", unrecorded.from,
                 Count(unrecorded.connections, "connection"), Count(unrecorded.denials, "denial")),
          Tone::kWarning};
}

Sentence Describe(const egress::Played& played) {
  return {Format("{} -> {}  was given recorded answer {}{}", played.from, played.to, played.number,
                 played.same ? "" : ", though its request differs"),
          played.same ? Tone::kFaint : Tone::kWarning};
}

Sentence DescribeSettled(std::string_view event, const core::Settled& settled) {
  const std::string id = settled.id.ToString();
  const std::string why = settled.error.value_or("");
  if (event == "acked") return {Format("{} acknowledged {}", settled.from, id), Tone::kFaint};
  if (event == "replied") {
    return {Format("{} -> {}  {} reply{}{}", settled.from, settled.to, id,
                   settled.ok ? "" : Format(" (failed{})", After(": ", why)),
                   After(": ", DescribeContent(settled.body, settled.artifacts))),
            settled.ok ? Tone::kPlain : Tone::kBad};
  }
  const std::string which = Format("{} from {} to {}", id, settled.to, settled.address);
  if (event == "cancelled") return {which + " was cancelled", Tone::kWarning};
  return {which + (event == "dead" ? " is a dead letter" : " failed") + After(": ", why),
          Tone::kBad};
}

// An event from a newer broker is shown as it is.
template <class Event, class... Others>
Result<Sentence> DescribeOneOf(std::string_view event, std::string_view packed) {
  if (event == Event::kEvent) {
    BH_ASSIGN(const Event decoded, wire::Decode<Event>(packed));
    return Describe(decoded);
  }
  if constexpr (sizeof...(Others) > 0) {
    return DescribeOneOf<Others...>(event, packed);
  } else {
    return Sentence{PackedToJson(packed)};
  }
}

Result<Sentence> SentenceFor(std::string_view event, std::string_view packed) {
  if (IsSettling(event)) {
    BH_ASSIGN(const auto settled, wire::Decode<core::Settled>(packed));
    return DescribeSettled(event, settled);
  }
  return DescribeOneOf<core::Sent, core::Delivered, core::Returned, core::Denied,
                       core::BoardWritten, core::ApprovalChanged, core::Deadlocked,
                       core::BudgetChanged, core::LockChanged, core::LifeStarted, core::LifeEnded,
                       core::FellBack, core::SessionChanged, egress::Connected,
                       egress::Disconnected, egress::Unrecorded, egress::Played>(event, packed);
}

}  // namespace

bool IsSettling(std::string_view event) {
  return event == "replied" || event == "acked" || event == "cancelled" || event == "failed" ||
         event == "dead";
}

std::string DescribeContent(const wire::Body& body, std::span<const wire::Attachment> attachments) {
  std::vector<std::string> parts;
  if (body.bytes() && !body.is_text()) {
    parts.push_back(Format("({} of binary)", FormatSize(body.size())));
  } else {
    std::string text = BodyText(body);
    if (text.ends_with('\n')) text.pop_back();
    if (!text.empty()) parts.push_back(Excerpt(text, kBodyExcerpt));
  }
  for (const wire::Attachment& attachment : attachments) {
    parts.push_back(Format("[{}{}, {}]", Excerpt(attachment.name),
                           attachment.kind == wire::ArtifactKind::kTree ? "/" : "",
                           FormatSize(attachment.size)));
  }
  return Join(parts, " ");
}

std::string DescribeEnd(const core::LifeEnded& ended) {
  std::string what = ended.agent + ' ' + ended.how;
  if (!ended.restart_in_ms) return what;
  if (*ended.restart_in_ms == Duration::zero()) return what + "; it restarts";
  return what + "; it restarts in " + FormatDuration(*ended.restart_in_ms);
}

Result<std::string> DescribeEventPlainly(std::string_view packed) {
  BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(packed));
  BH_ASSIGN(const Sentence sentence, SentenceFor(header.event, packed));
  return Printable(sentence.text);
}

std::string DescribeFallback(const core::FellBack& fell) {
  return Format("{} falls back to {}, since {} is down: {}", fell.agent, fell.to, fell.from,
                fell.why);
}

Result<std::string> DescribeEvent(std::string_view packed, const Style& style) {
  BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(packed));
  BH_ASSIGN(const Sentence sentence, SentenceFor(header.event, packed));
  return style.Paint(Tone::kFaint, TimeOfDay(header.at)) + "  " +
         style.Paint(sentence.tone, Printable(sentence.text));
}

}  // namespace bulkhead::cli
