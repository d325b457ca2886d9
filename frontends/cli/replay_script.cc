#include "frontends/cli/replay_script.h"

#include <map>
#include <set>

#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/describe.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

using wire::MessageId;

// Visits the events up to `until`.
Result<void> VisitJournal(agentlink::Channel& channel, bool lives_only, Instant until,
                          const std::function<Result<void>(const wire::Body&)>& visit) {
  for (uint64_t cursor = 0;;) {
    BH_ASSIGN(const auto page,
              channel.Call(control::Events{.cursor = cursor, .lives = lives_only}));
    if (page.trimmed) {
      return Error{Code::kNotFound,
                   "the start of the journal is no longer kept (limits.journal), so there is no "
                   "telling what the agent first got"};
    }
    for (const wire::Body& event : page.events) {
      BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(event.packed()));
      if (header.at > until) return {};
      BH_TRY(visit(event));
    }
    if (std::exchange(cursor, page.cursor) == page.cursor) return {};
  }
}

Result<std::string> ChooseInstance(agentlink::Channel& channel, const std::string& agent) {
  std::set<std::string> all;
  BH_TRY(VisitJournal(channel, true, Now(), [&](const wire::Body& event) -> Result<void> {
    BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(event.packed()));
    if (header.event != core::LifeStarted::kEvent) return {};
    BH_ASSIGN(const auto started, wire::Decode<core::LifeStarted>(event.packed()));
    all.insert(started.agent);
    return {};
  }));
  std::vector<std::string> named;
  std::ranges::copy_if(all, std::back_inserter(named), [&](const std::string& instance) {
    return instance == agent || instance.starts_with(agent + '.');
  });
  if (named.size() == 1) return named.front();
  if (named.empty()) {
    return Fail(Code::kNotFound, "{} has not run in this session{}", Excerpt(agent),
                DidYouMean(agent, {all.begin(), all.end()}));
  }
  return Fail(Code::kInvalid, "{} ran as several instances; name one of {}", agent,
              Excerpt(Join(named), 400));
}

class ScriptBuilder {
 public:
  explicit ScriptBuilder(ReplayScript& script) : script_(script), instance_(script.instance) {}

  Result<void> AddEvent(const wire::Body& event) {
    BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(event.packed()));
    at_ = header.at;
    BH_ASSIGN(std::optional<RecordedAction> action, RecordedAction::Of(event, instance_));
    if (action) NoteAction(std::move(*action));
    if (IsSettling(header.event)) {
      BH_ASSIGN(core::Settled settled, wire::Decode<core::Settled>(event.packed()));
      NoteSettled(std::move(settled));
    }
    return AddOneOf<core::Sent, core::Delivered, core::BoardWritten, core::LifeStarted,
                    core::LifeEnded>(header.event, event.packed());
  }

  void Finish() {
    if (is_living_) Add(RecordedEnd{!held_.empty()});
  }

 private:
  template <class Event, class... Others>
  Result<void> AddOneOf(std::string_view name, std::string_view packed) {
    if (name == Event::kEvent) {
      BH_ASSIGN(Event event, wire::Decode<Event>(packed));
      Note(std::move(event));
    } else if constexpr (sizeof...(Others) > 0) {
      return AddOneOf<Others...>(name, packed);
    }
    return {};
  }

  void Add(decltype(ReplayScript::Line::what) what) {
    script_.lines.push_back({at_, std::move(what)});
  }

  void NoteAction(RecordedAction action) {
    if (action.kind == RecordedAction::Kind::kGiveBack) {
      if (const auto held = held_.extract(action.id)) {
        script_.lines[held.mapped()].came_back = true;
        gave_back_at_ = at_;
      }
      return;
    }
    // The answer to a forwarded request is told under the id that its first asker has.
    if (action.kind == RecordedAction::Kind::kReply && !held_.contains(action.id))
      action.id = last_settled_;
    if (action.kind == RecordedAction::Kind::kAsk) asked_.insert(action.id);
    if (action.kind == RecordedAction::Kind::kExit) is_living_ = false;
    Add(std::move(action));
  }

  void NoteSettled(core::Settled settled) {
    if (held_.erase(settled.id) > 0) {
      last_settled_ = settled.id;
      if (settled.ended == wire::Ended::kCancelled) Add(core::ReplayInput{.cancel = settled.id});
    }
    // A request that the instance cancelled needs no answer: it will cancel that one again.
    if (asked_.erase(settled.id) > 0 && settled.ended != wire::Ended::kCancelled) {
      Add(core::ReplayInput{.answer = std::move(settled)});
    }
  }

  void Note(core::Sent sent) { contents_[sent.id] = std::move(sent); }

  void Note(const core::Delivered& delivered) {
    if (delivered.to != instance_) return;
    const core::Sent& sent = contents_[delivered.copy_of.value_or(delivered.id)];
    held_[delivered.id] = script_.lines.size();
    Add(core::ReplayInput{.mail = wire::Message{.id = delivered.id,
                                                .from = sent.from,
                                                .to = sent.to,
                                                .body = sent.body,
                                                .artifacts = sent.artifacts,
                                                .attempt = delivered.attempt,
                                                .request = sent.request,
                                                .cause = sent.cause,
                                                .reply_to = sent.reply_to,
                                                .error = sent.error,
                                                .rejected = sent.rejected}});
  }

  void Note(core::BoardWritten written) {
    if (written.by != instance_) Add(core::ReplayInput{.write = std::move(written)});
  }

  void Note(core::LifeStarted started) {
    if (started.agent != instance_) return;
    is_living_ = true;
    Add(core::ReplayInput{.start = std::move(started)});
  }

  void Note(const core::LifeEnded& ended) {
    if (ended.agent != instance_) return;
    // What a life holds is given back just before it is said to have ended.
    if (std::exchange(is_living_, false)) {
      Add(RecordedEnd{at_ - gave_back_at_ < std::chrono::seconds(1), !ended.ok});
    }
    held_.clear();
  }

  ReplayScript& script_;
  const std::string& instance_;
  Instant at_;
  Instant gave_back_at_;
  bool is_living_ = false;
  std::map<MessageId, core::Sent> contents_;
  std::map<MessageId, size_t> held_;  // The line that delivered each.
  std::set<MessageId> asked_;
  MessageId last_settled_;
};

}  // namespace

Result<std::optional<RecordedAction>> RecordedAction::Of(const wire::Body& event,
                                                         const std::string& instance) {
  const std::string& packed = event.packed();
  BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(packed));
  if (header.event == core::Sent::kEvent) {
    BH_ASSIGN(core::Sent sent, wire::Decode<core::Sent>(packed));
    if (sent.from != instance || sent.reply_to) return std::nullopt;
    return RecordedAction{sent.request ? Kind::kAsk : Kind::kSend, sent.id, sent.to,
                          std::move(sent.body), sent.artifacts};
  }
  if (header.event == "replied" || header.event == "dead" || header.event == "failed") {
    BH_ASSIGN(core::Settled settled, wire::Decode<core::Settled>(packed));
    if (settled.from != instance) return std::nullopt;
    // A failed command's error ends with its stderr, which is not what it sent.
    const std::string exit = DescribeExit(settled.exit_code, settled.signal);
    if (header.event == "replied" && !exit.empty()) settled.error = exit;
    return RecordedAction{header.event == "replied" ? Kind::kReply : Kind::kGiveBack,
                          settled.id,
                          {},
                          std::move(settled.body),
                          settled.artifacts,
                          settled.error};
  }
  if (header.event == core::Returned::kEvent) {
    BH_ASSIGN(const auto returned, wire::Decode<core::Returned>(packed));
    if (returned.from == instance) return RecordedAction{Kind::kGiveBack, returned.id};
  }
  if (header.event == core::BoardWritten::kEvent) {
    BH_ASSIGN(auto written, wire::Decode<core::BoardWritten>(packed));
    if (written.by != instance) return std::nullopt;
    return RecordedAction{written.deleted ? Kind::kDelete : Kind::kWrite,
                          {},
                          Format("{} on {}", written.key, written.board),
                          std::move(written.value),
                          written.artifacts};
  }
  if (header.event == core::LifeEnded::kEvent) {
    BH_ASSIGN(const auto ended, wire::Decode<core::LifeEnded>(packed));
    if (ended.agent != instance || !ended.exit_code) return std::nullopt;
    return RecordedAction{.kind = Kind::kExit,
                          .failure = Format("exited with code {}", *ended.exit_code)};
  }
  return std::nullopt;
}

bool RecordedAction::IsLike(const RecordedAction& other) const {
  return kind == other.kind && target == other.target && body == other.body &&
         artifacts == other.artifacts && failure == other.failure &&
         (kind != Kind::kReply || id == other.id);
}

std::string RecordedAction::Describe() const {
  std::string text = DescribeContent(body, artifacts);
  for (const wire::Attachment& attachment : artifacts) text += ' ' + attachment.ref.substr(0, 15);
  const std::string why = Excerpt(failure.value_or(""), 200);
  switch (kind) {
    case Kind::kSend:
      return Format("sent to {}: {}", Excerpt(target), text);
    case Kind::kAsk:
      return Format("asked {}: {}", Excerpt(target), text);
    case Kind::kReply:
      return Format("replied to {}{}: {}", id.ToString(), failure ? " (failed: " + why + ')' : "",
                    text);
    case Kind::kWrite:
      return Format("set {}: {}", Excerpt(target), text);
    case Kind::kDelete:
      return "deleted " + Excerpt(target);
    case Kind::kGiveBack:
      return Format("failed at {}: {}", id.ToString(), why);
    case Kind::kExit:
      break;
  }
  return Printable(why);
}

Result<ReplayScript> ReplayScript::Read(agentlink::Channel& channel, const std::string& agent) {
  ReplayScript script;
  BH_ASSIGN(script.instance, ChooseInstance(channel, agent));
  ScriptBuilder builder(script);
  BH_TRY(VisitJournal(channel, false, Now(),
                      [&](const auto& event) { return builder.AddEvent(event); }));
  builder.Finish();
  return script;
}

}  // namespace bulkhead::cli
