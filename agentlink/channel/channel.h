#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "agentlink/channel/transport.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::agentlink {

enum class CallId : uint64_t {};

Error UnreadableAnswer(const Error& why);

// One answer, still packed.
struct Answered {
  CallId call{};
  std::optional<wire::Failure> failure;
  std::string frame;

  template <class Answer>
  Result<Answer> As() const {
    if (failure) return failure->ToError();
    Result<Answer> answer = wire::Decode<Answer>(frame);
    if (!answer) return UnreadableAnswer(answer.error());
    return answer;
  }
};

// A listener for Channel::OnStall that writes a line to stderr.
void PrintStall(CallId call, const wire::Stall& stall);

// Calls in flight over one connection to the broker, for one thread. It is one `client` on the
// wire: when the connection breaks it reconnects and resends every unanswered call, in order and
// with what is left of its `timeout_ms`, and the broker does none of them twice.
class Channel {
 public:
  using Deadline = agentlink::Deadline;

  struct Options {
    // On the control socket: the session in which calls act as the operator.
    std::optional<std::string> session;
    // Called now and then while the broker is away. An error gives up, and fails the wait.
    // Without it, the channel waits until the broker is back or a call's timeout passes.
    std::function<Result<void>(Duration away)> while_away;
    // Asked after a refusal that another version of the broker would explain.
    std::function<std::optional<std::string>()> broker_version;
  };

  Channel(std::unique_ptr<Transport> transport, Options options);
  ~Channel();  // Says `bye`.

  // For the calls started from now on.
  void SetSession(std::optional<std::string> session);

  // From now on each `ask`, `wait` and `follow` asks for notices. `listener` is called, during a
  // wait, when a pause or a spent budget keeps one waiting. An empty one ends that.
  using StallListener = std::function<void(CallId call, const wire::Stall& stall)>;
  void OnStall(StallListener listener);

  // Queues a call, which is written by the next Flush or wait.
  template <class Op>
  CallId Start(const Op& op) {
    bool may_add_notices = false;
    if constexpr (requires { op.notices; }) may_add_notices = !op.notices.has_value();
    return Enqueue(Op::kOp, wire::Encode(op), /*quiet=*/false, may_add_notices);
  }

  // The same for a call that never waits, such as a reply: it is answered only if it fails, and
  // has succeeded once a later call is answered.
  template <class Op>
  CallId StartQuiet(const Op& op) {
    return Enqueue(Op::kOp, wire::Encode(op), /*quiet=*/true);
  }

  // Makes a call again at each `interval` of any wait and drops its answers, until StopRepeating.
  // That renews a lease even during a long transfer. One at a time.
  template <class Op>
  void Repeat(const Op& op, Duration interval) {
    SetRepeated(Op::kOp, wire::Encode(op), interval);
  }
  void StopRepeating();

  // Writes the queued calls. While the broker is away, they are left for the next wait.
  Result<void> Flush();

  // The next answer to any call. Nothing when the deadline passes or one of `wake` is readable.
  Result<std::optional<Answered>> Next(Deadline deadline = {}, std::span<const int> wake = {});

  // The answer to one call; others that come meanwhile are kept for later.
  Result<Answered> Finish(CallId call);

  // A call's answer if it has come, without waiting. For a quiet call, once a later one has been
  // answered: nothing means that it succeeded.
  std::optional<Answered> Take(CallId call);

  // Drops a call's answer, and does not resend it. Not for a `recv` or `lock`.
  void Abandon(CallId call);

  template <class Op>
  Result<typename Op::Answer> Call(const Op& op) {
    BH_ASSIGN(const Answered answered, Finish(Start(op)));
    return answered.template As<typename Op::Answer>();
  }

 private:
  CallId Enqueue(std::string_view op, std::string fields, bool quiet, bool may_add_notices = false);
  void SetRepeated(std::string_view op, std::string fields, Duration interval);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bulkhead::agentlink
