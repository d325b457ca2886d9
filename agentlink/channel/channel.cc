#include "agentlink/channel/channel.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/version.h"
#include "protocol/wire/calls.h"

namespace bulkhead::agentlink {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kTimeoutKey = "timeout_ms";
constexpr std::string_view kEmptyMap = "\x80";
constexpr Duration kLongestPause{100};  // Between attempts to connect.
// A connection that ends sooner, with no answer, counts as one more failed attempt.
constexpr Duration kShortestGoodConnection{1000};
constexpr Duration kByeTimeout{200};

// A call that has not been answered.
struct Unanswered {
  // The packed keys and values of the call's own fields, but for its timeout.
  std::string_view pairs() const { return std::string_view(fields).substr(pairs_at); }

  std::string_view op;
  std::string fields;
  size_t pairs_at = 0;
  size_t count = 0;  // Of pairs().
  Deadline deadline;
  std::optional<std::string> session;
  bool quiet = false;
  bool notices = false;
  bool ever_written = false;
  bool unwanted = false;  // The caller is not to hear its answer.
};

// Takes the timeout out of the fields, since each write of the call has what is left of it.
Unanswered Prepare(std::string_view op, std::string fields) {
  Unanswered call{.op = op, .fields = std::move(fields)};
  wire::Reader reader(call.fields);
  const auto offset = [&] { return call.fields.size() - reader.rest().size(); };
  call.count = reader.Next().value_or(wire::Token()).number;
  call.pairs_at = offset();
  for (size_t i = 0; i < call.count; ++i) {
    const size_t start = offset();
    if (reader.Next().value_or(wire::Token()).bytes != kTimeoutKey) {
      reader.Skip();
    } else if (const auto value = reader.Next(); value && value->type == wire::Token::Type::kUint) {
      call.deadline = DeadlineAfter(Duration(value->number));
      call.fields.erase(start, offset() - start);
      --call.count;
      break;
    }
  }
  return call;
}

// Whether the call may give the client a message or a lock, which only its answer tells of.
bool Acquires(std::string_view op) { return op == wire::Recv::kOp || op == wire::Lock::kOp; }

bool SameCall(const Unanswered& a, const Unanswered& b) {
  return a.op == b.op && a.session == b.session && a.pairs() == b.pairs();
}

Answered TimedOutWhileAway(CallId id, const Unanswered& call) {
  if (call.op == wire::Recv::kOp) return {.call = id, .frame = std::string(kEmptyMap)};
  const Error error =
      Fail(Code::kTimeout, "the broker was away when the time ran out, {}",
           call.ever_written ? "and it may have taken the call before it went; a `key` makes "
                               "sending again safe"
                             : "so nothing was done; try again");
  return {.call = id, .failure = wire::Failure::Of(error)};
}

// Sleeps until `until`. Returns whether one of `wake` became readable first.
bool Pause(Deadline until, std::span<const int> wake) {
  std::vector<pollfd> polled;
  for (const int fd : wake) polled.push_back({fd, POLLIN, 0});
  return poll(polled.data(), polled.size(), MillisecondsUntil(until)) > 0;
}

// Adds both versions to a refusal that may come from an older or newer broker.
void NameVersions(wire::Failure& failure, const Channel::Options& options) {
  const Code code = CodeFromName(failure.code);
  if (code != Code::kUnsupported && code != Code::kInvalid) return;
  const auto broker = options.broker_version ? options.broker_version() : std::nullopt;
  if (broker && *broker != Version()) {
    failure.message += Format(
        "\nThis client is version {}, and the broker is version {}. After an upgrade, "
        "`bulkhead shutdown --leave-running` makes way for the new broker.",
        Version(), Excerpt(*broker));
  } else if (!broker && code == Code::kUnsupported && failure.message.starts_with("unknown ")) {
    failure.message +=
        Format("\nThis client is version {}, and the broker may be older: see `bulkhead status`.",
               Version());
  }
}

}  // namespace

Error UnreadableAnswer(const Error& why) {
  return Fail(Code::kUnsupported,
              "cannot read the broker's answer: {}\nThis client is version {}, and the broker may "
              "be newer: see `bulkhead status`.",
              why.message, Version());
}

void PrintStall(CallId /*call*/, const wire::Stall& stall) {
  std::ignore = WriteAll(STDERR_FILENO, Format("waiting: {}\n", Printable(stall.message)));
}

struct Channel::State {
  CallId Add(Unanswered call) {
    // The answer to a `recv` or `lock` that timed out while the broker was away may yet come, so
    // the same call made again carries on with that one.
    if (!unanswered.empty()) {
      auto& [id, last] = *unanswered.rbegin();
      if (last.unwanted && id > written && Acquires(call.op) && SameCall(last, call)) {
        last.unwanted = false;
        last.deadline = call.deadline;
        return CallId{id};
      }
    }
    unanswered.emplace_hint(unanswered.end(), ++last_id, std::move(call));
    return CallId{last_id};
  }

  void Encode(uint64_t id, const Unanswered& call) {
    frame.clear();
    wire::Writer writer(frame);
    writer.Map(4 + call.count + (call.quiet ? 1 : 0) + (call.session ? 1 : 0) +
               (call.deadline ? 1 : 0) + (call.notices ? 1 : 0));
    const auto field = [&](std::string_view key, const auto& value) {
      writer.Str(key);
      wire::Encoder(frame).Write(value);
    };
    field("id", id);
    field("op", call.op);
    field("client", client);
    field("done", unanswered.begin()->first - 1);
    if (call.quiet) field("quiet", true);
    if (call.notices) field("notices", true);
    if (call.session) field("session", call.session);
    if (call.deadline) field(kTimeoutKey, TimeLeft(call.deadline));
    writer.Raw(call.pairs());
  }

  // Gives the transport the calls that this connection has not carried.
  void Write() {
    for (auto it = unanswered.upper_bound(written); it != unanswered.end(); ++it) {
      Encode(it->first, it->second);
      transport->Send(frame);
      it->second.ever_written = true;
      written = it->first;
    }
  }

  void TryToConnect() {
    if (attempts == 0) away_since = Clock::now();
    next_attempt = Clock::now() + std::min(Duration(1 << std::min(attempts, 10)), kLongestPause);
    attempts = std::min(attempts + 1, 100);
    connected = transport->Connect().ok();
    connected_at = Clock::now();
  }

  void Disconnected() {
    connected = false;
    written = 0;
    if (Clock::now() - connected_at > kShortestGoodConnection) attempts = 0;
  }

  // While the broker is away, times out the calls that are due. Returns when the next one is.
  Deadline ExpireCalls() {
    Deadline next;
    for (auto it = unanswered.begin(); it != unanswered.end();) {
      Unanswered& call = it->second;
      if (!call.unwanted && MillisecondsUntil(call.deadline) == 0) {
        answers.push_back(TimedOutWhileAway(CallId{it->first}, call));
        if (!call.ever_written || !Acquires(call.op)) {
          it = unanswered.erase(it);
          continue;
        }
        call.unwanted = true;
      }
      if (!call.unwanted) next = Earlier(next, call.deadline);
      ++it;
    }
    return next;
  }

  // Makes one attempt to connect, or waits for the next. Returns false when the caller must wake.
  Result<bool> Reconnect(Deadline deadline, std::span<const int> wake) {
    if (attempts == 0 || Clock::now() >= next_attempt) TryToConnect();
    if (connected) return true;
    if (options.while_away) {
      BH_TRY(options.while_away(std::chrono::duration_cast<Duration>(Clock::now() - away_since)));
    }
    const size_t before = answers.size();
    const Deadline due = ExpireCalls();
    if (answers.size() > before) return true;
    return !Pause(Earlier(Earlier(due, deadline), next_attempt), wake) &&
           MillisecondsUntil(deadline) != 0;
  }

  // Gives back what a `recv` or `lock` got after its caller was told that it had timed out.
  void GiveBack(const Unanswered& call, const std::string& answer) {
    const auto add = [&](std::string_view op, std::string fields) {
      Unanswered undo = Prepare(op, std::move(fields));
      undo.session = call.session;
      undo.unwanted = true;
      Add(std::move(undo));
    };
    if (call.op == wire::Recv::kOp) {
      const Result<wire::Recv::Answer> received = wire::Decode<wire::Recv::Answer>(answer);
      if (!received) return;
      for (const wire::Message& message : received->messages) {
        add(wire::Nack::kOp,
            wire::Encode(wire::Nack{.message = message.id,
                                    .error = "its reader timed out while the broker was away"}));
      }
    } else if (call.op == wire::Lock::kOp) {
      const auto asked_again = [&](const auto& other) { return SameCall(other.second, call); };
      if (std::any_of(unanswered.begin(), unanswered.end(), asked_again)) return;
      std::string fields;
      wire::Writer(fields).Map(call.count);
      add(wire::Unlock::kOp, fields.append(call.pairs()));
    }
  }

  // The broker is closing the connection, and would do so again if the calls were resent.
  void FailAll(const wire::Failure& failure) {
    for (const auto& [id, call] : std::exchange(unanswered, {})) {
      if (!call.unwanted) answers.push_back({.call = CallId{id}, .failure = failure});
    }
    Disconnected();
  }

  void OnNotice(std::string_view frame) const {
    const Result<wire::Notice> notice = wire::Decode<wire::Notice>(frame);
    if (!notice || !stall_listener || !unanswered.contains(notice->call)) return;
    stall_listener(CallId{notice->call}, notice->stall);
  }

  // The channel added `notices`, not the caller, so a broker that lacks the key must not fail the
  // call.
  bool ResendWithoutNotices(uint64_t id, const wire::Failure& failure) {
    const auto call = unanswered.find(id);
    if (call == unanswered.end() || !failure.message.starts_with("unknown field \"notices\"") ||
        !std::exchange(call->second.notices, false)) {
      return false;
    }
    Encode(id, call->second);
    transport->Send(frame);
    return true;
  }

  void Accept(std::string answer) {
    attempts = 0;
    Result<wire::AnswerHeader> header = wire::DecodeAnswerHeader(answer);
    if (!header) return FailAll(wire::Failure::Of(UnreadableAnswer(header.error())));
    if (!header->ok && !header->error) {
      header->error = wire::Failure::Of({Code::kFailed, "the broker gave no reason"});
    }
    if (header->error && header->id && ResendWithoutNotices(*header->id, *header->error)) return;
    if (header->error) NameVersions(*header->error, options);
    if (!header->id) {
      return header->error ? FailAll(*header->error) : OnNotice(answer);
    }
    const uint64_t id = *header->id;
    while (!quiet.empty() && quiet.front() < id) {
      unanswered.erase(quiet.front());
      quiet.pop_front();
    }
    const auto node = unanswered.extract(id);
    if (!node) return;
    if (!node.mapped().unwanted) {
      answers.push_back({CallId{id}, std::move(header->error), std::move(answer)});
    } else if (header->ok) {
      GiveBack(node.mapped(), answer);
    }
  }

  // Waits for one event, which may or may not add an answer. Returns false when the caller must
  // wake.
  Result<bool> Advance(Deadline deadline, std::span<const int> wake) {
    if (!connected) return Reconnect(deadline, wake);
    if (MillisecondsUntil(next_repeat) == 0) {
      Add(repeated);
      next_repeat = DeadlineAfter(repeat_interval);
    }
    Write();
    std::string answer;
    const Transport::Event event = transport->Receive(answer, Earlier(deadline, next_repeat), wake);
    if (event == Transport::Event::kFrame) Accept(std::move(answer));
    if (event == Transport::Event::kClosed) Disconnected();
    return event != Transport::Event::kWoken || MillisecondsUntil(next_repeat) == 0;
  }

  std::unique_ptr<Transport> transport;
  Options options;
  StallListener stall_listener;
  std::string client = RandomWord(15);  // The longest that a string holds without allocating.
  uint64_t last_id = 0;
  std::map<uint64_t, Unanswered> unanswered;
  std::deque<uint64_t> quiet;  // The quiet calls after which no call has been answered yet.
  std::deque<Answered> answers;
  std::string frame;  // Reused for each call that is written.

  Unanswered repeated;
  Duration repeat_interval{};
  Deadline next_repeat;

  bool connected = false;
  uint64_t written = 0;  // The last call that this connection has carried.
  int attempts = 0;      // The attempts to connect since the broker was last known to be there.
  Clock::time_point away_since;
  Clock::time_point next_attempt;
  Clock::time_point connected_at;
};

Channel::Channel(std::unique_ptr<Transport> transport, Options options)
    : state_(std::make_unique<State>()) {
  state_->transport = std::move(transport);
  state_->options = std::move(options);
}

Channel::~Channel() {
  if (!state_->connected) return;
  StartQuiet(wire::Bye{});
  state_->Write();
  state_->transport->Flush(DeadlineAfter(kByeTimeout));
}

void Channel::SetSession(std::optional<std::string> session) {
  state_->options.session = std::move(session);
}

void Channel::OnStall(StallListener listener) { state_->stall_listener = std::move(listener); }

CallId Channel::Enqueue(std::string_view op, std::string fields, bool quiet, bool may_add_notices) {
  Unanswered call = Prepare(op, std::move(fields));
  call.session = state_->options.session;
  call.quiet = quiet;
  call.notices = may_add_notices && state_->stall_listener;
  const CallId id = state_->Add(std::move(call));
  if (quiet) state_->quiet.push_back(static_cast<uint64_t>(id));
  return id;
}

void Channel::SetRepeated(std::string_view op, std::string fields, Duration interval) {
  state_->repeated = Prepare(op, std::move(fields));
  state_->repeated.session = state_->options.session;
  state_->repeated.unwanted = true;
  state_->repeat_interval = std::max(interval, Duration(1));
  state_->next_repeat = DeadlineAfter(state_->repeat_interval);
}

void Channel::StopRepeating() { state_->next_repeat.reset(); }

Result<void> Channel::Flush() {
  if (!state_->connected) BH_TRY(state_->Reconnect(Clock::now(), {}));
  if (state_->connected) {
    state_->Write();
    state_->transport->Flush({});
  }
  return {};
}

Result<std::optional<Answered>> Channel::Next(Deadline deadline, std::span<const int> wake) {
  while (state_->answers.empty()) {
    BH_ASSIGN(const bool waiting, state_->Advance(deadline, wake));
    if (!waiting) return std::nullopt;
  }
  return Take(state_->answers.front().call);
}

Result<Answered> Channel::Finish(CallId call) {
  while (true) {
    if (std::optional<Answered> answered = Take(call)) return std::move(*answered);
    // A quiet call that is no longer pending has succeeded.
    if (!state_->unanswered.contains(static_cast<uint64_t>(call))) {
      return Answered{.call = call, .frame = std::string(kEmptyMap)};
    }
    if (const Result<bool> advanced = state_->Advance({}, {}); !advanced) {
      Abandon(call);
      return advanced.error();
    }
  }
}

std::optional<Answered> Channel::Take(CallId call) {
  std::deque<Answered>& answers = state_->answers;
  const auto found = std::find_if(answers.begin(), answers.end(),
                                  [&](const Answered& answer) { return answer.call == call; });
  if (found == answers.end()) return std::nullopt;
  Answered answered = std::move(*found);
  answers.erase(found);
  return answered;
}

void Channel::Abandon(CallId call) {
  state_->unanswered.erase(static_cast<uint64_t>(call));
  Take(call);
}

}  // namespace bulkhead::agentlink
