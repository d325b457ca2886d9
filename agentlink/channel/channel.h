#pragma once

// A connection to the broker that carries many calls at once, and rides out the broker's restarts.
// Every C++ client is built on it.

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

// Makes the error for an answer that this version of the client cannot decode.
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

// For one thread. A channel is one `client` on the wire: when the connection breaks, it reconnects
// and resends every unanswered call, in order and with what is left of its `timeout_ms`, and the
// broker does none of them twice.
class Channel {
 public:
  using Deadline = agentlink::Deadline;

  struct Options {
    // On the control socket: the session in which calls act as the operator.
    std::optional<std::string> session;
    // Called now and then while the broker is away. An error gives up, and fails the wait.
    // Without it, the channel waits until the broker is back or a call's timeout passes.
    std::function<Result<void>(Duration away)> while_away;
    // Returns the broker's version, to explain a refusal that a difference in versions may cause.
    std::function<std::optional<std::string>()> broker_version;
  };

  Channel(std::unique_ptr<Transport> transport, Options options);
  ~Channel();  // Says `bye`.

  // Sets the session of the calls that are started from now on.
  void SetSession(std::optional<std::string> session);

  // Makes each later `ask`, `wait` and `follow` ask for notices. `listener` is called, during a
  // wait, when a pause or a spent budget holds up one of those calls. An empty listener ends that.
  using StallListener = std::function<void(CallId call, const wire::Stall& stall)>;
  void OnStall(StallListener listener);

  // Queues a call, which is written by the next Flush or wait.
  template <class Op>
  CallId Start(const Op& op) {
    bool may_add_notices = false;
    if constexpr (requires { op.notices; }) may_add_notices = !op.notices.has_value();
    return Enqueue(Op::kOp, wire::Encode(op), /*quiet=*/false, may_add_notices);
  }

  // Like Start, for a call that never waits, such as a reply. It is answered only if it fails, and
  // has succeeded once a later call is answered.
  template <class Op>
  CallId StartQuiet(const Op& op) {
    return Enqueue(Op::kOp, wire::Encode(op), /*quiet=*/true);
  }

  // Makes a call again at each `interval` of any wait and drops its answers, until StopRepeating.
  // That renews a lease even during a long transfer. Only one call can be repeated at a time.
  template <class Op>
  void Repeat(const Op& op, Duration interval) {
    SetRepeated(Op::kOp, wire::Encode(op), interval);
  }
  void StopRepeating();

  // Writes the queued calls. While the broker is away, they are left for the next wait.
  Result<void> Flush();

  // Waits for the next answer to any call. Returns nothing when the deadline passes or one of the
  // descriptors in `wake` is readable.
  Result<std::optional<Answered>> Next(Deadline deadline = {}, std::span<const int> wake = {});

  // Waits for the answer to one call. Other answers that come meanwhile are kept for later.
  Result<Answered> Finish(CallId call);

  // Returns a call's answer if it has come, without waiting. For a quiet call, ask once a later
  // call has been answered: no answer then means success.
  std::optional<Answered> Take(CallId call);

  // Drops a call's answer, and does not resend the call. Do not use it on a `recv` or `lock`, whose
  // message or lock would stay held.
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
