// The commands `send`, `ask`, `wait`, `cancel` and `status`.

#include <set>
#include <vector>

#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;

using agentlink::Answered;
using wire::MessageId;

// The line of JSON for a request that has not ended.
struct Pending {
  MessageId id;
  bool ok = false;
  bool pending = true;

  BH_FIELDS(id, ok, pending)
};

bool IsTimeout(const Answered& answered) {
  return answered.failure && CodeFromName(answered.failure->code) == Code::kTimeout;
}

// Waits for replies and prints them, for the commands `ask` and `wait`. It follows the options
// --json, --into and --any. Each method returns the command's exit code.
class ReplyPrinter {
 public:
  // All three arguments must outlive the printer.
  ReplyPrinter(const CommandCaller& caller, const Arguments& arguments, agentlink::Channel& channel)
      : caller_(caller), arguments_(arguments), channel_(channel) {}

  // Prints the reply, the failure or the timeout of an `ask` that waited.
  Result<int> PrintAnswer(const agentlink::Answered& answered) {
    if (answered.failure && answered.failure->reply) return PrintReply(*answered.failure->reply);
    if (IsTimeout(answered) && answered.failure->request) {
      return PrintTimeout({*answered.failure->request}, answered.failure->stall);
    }
    BH_ASSIGN(const wire::Ask::Answer answer, answered.As<wire::Ask::Answer>());
    if (!answer.reply) return Error{Code::kFailed, "the broker's answer has no reply"};
    return PrintReply(*answer.reply);
  }

  Result<int> Wait(std::vector<wire::MessageId> requests, std::optional<Duration> timeout) {
    const bool any = arguments_.Has("--any");
    several_ = requests.size() > 1 && !any;
    wire::Wait wait{.messages = requests, .any = any, .timeout_ms = timeout};
    BH_ASSIGN(wait.cause, CauseOf(caller_, arguments_));
    BH_ASSIGN(const Answered answered, channel_.Finish(channel_.Start(wait)));
    if (IsTimeout(answered)) {
      const std::vector<MessageId> pending = answered.failure->pending.value_or(requests);
      const std::set<MessageId> unfinished(pending.begin(), pending.end());
      std::erase_if(requests, [&](MessageId id) { return unfinished.contains(id); });
      // Without --json, bodies and ids could not be told apart.
      if (arguments_.Has("--json")) BH_TRY(PrintPages({.pending = std::move(requests)}));
      return PrintTimeout(pending, answered.failure->stall);
    }
    BH_ASSIGN(wire::Wait::Answer page, answered.As<wire::Wait::Answer>());
    if (!any || page.replies.empty()) return PrintPages(std::move(page));
    const wire::Reply& first = page.replies.front();
    if (first.ok && !arguments_.Has("--json")) {
      Note(Format("{} was answered by {}", first.id.ToString(), first.from));
    }
    return PrintReply(first);
  }

  // Prints the request's output as it comes, and then whatever else its reply has.
  Result<int> Follow(wire::MessageId request, agentlink::Deadline deadline) {
    BodyPrinter printer;
    bool followed = false;
    wire::Follow follow{.message = request};
    BH_ASSIGN(follow.cause, CauseOf(caller_, arguments_));
    for (bool ended = false; !ended;) {
      follow.timeout_ms = agentlink::TimeLeft(deadline);
      BH_ASSIGN(const Answered answered, channel_.Finish(channel_.Start(follow)));
      const auto answer = answered.As<wire::Follow::Answer>();
      // The reply to a request with a key outlasts its streamed output.
      if (!answer && answer.error().code == Code::kNotFound && !followed) break;
      if (!answer) {
        BH_TRY(printer.End());
        return IsTimeout(answered) ? TimedOut({request}, answered.failure->stall) : answer.error();
      }
      for (const wire::Bytes& piece : answer->pieces) BH_TRY(printer.Write(piece.data));
      followed = followed || !answer->pieces.empty();
      follow.after = answer->next;
      ended = answer->ended;
      // Output that never pauses gives the broker no wait to time out.
      if (!ended && follow.timeout_ms == Duration::zero()) {
        BH_TRY(printer.End());
        return TimedOut({request}, std::nullopt);
      }
    }
    BH_TRY(printer.End());
    const wire::Wait wait{.messages = {request}, .timeout_ms = agentlink::TimeLeft(deadline)};
    BH_ASSIGN(wire::Wait::Answer page, channel_.Call(wait));
    for (wire::Reply& reply : page.replies) {
      if (followed && reply.streamed.value_or(false)) reply.body = {};
    }
    return PrintPages(std::move(page));
  }

 private:
  Result<int> PrintReply(const wire::Reply& reply) {
    BH_TRY(SaveOrList(channel_, arguments_, reply.artifacts, several_ ? reply.id.ToString() : ""));
    if (arguments_.Has("--json")) {
      BH_TRY(PrintLine(ToJson(reply)));
    } else {
      std::string text = BodyText(reply.body);
      if (several_ && !text.ends_with('\n')) text += '\n';
      BodyPrinter printer;
      BH_TRY(printer.Write(text));
      BH_TRY(printer.End());
    }
    if (!reply.ok) Note(DescribeFailure(reply));
    if (reply.ended == wire::Ended::kRejected && reply.attempt == 0)
      return ExitCodeFor(Code::kRejected);
    return reply.ok ? 0 : 1;
  }

  // The requests that `page` lists as pending have ended too, but did not fit in it.
  Result<int> PrintPages(wire::Wait::Answer page) {
    int worst = 0;
    while (true) {
      for (const wire::Reply& reply : page.replies) {
        BH_ASSIGN(const int code, PrintReply(reply));
        worst = std::max(worst, code);
      }
      if (page.pending.empty()) return worst;
      BH_ASSIGN(page, channel_.Call(wire::Wait{.messages = std::move(page.pending)}));
    }
  }

  Result<int> PrintTimeout(const std::vector<wire::MessageId>& pending,
                           const std::optional<wire::Stall>& stall) {
    std::string lines;
    for (const MessageId id : pending) {
      lines += (arguments_.Has("--json") ? ToJson(Pending{id}) : id.ToString()) + "\n";
    }
    BH_TRY(Print(lines));
    return TimedOut(pending, stall);
  }

  Error TimedOut(const std::vector<wire::MessageId>& pending,
                 const std::optional<wire::Stall>& stall) const {
    const std::string why = stall ? "\n" + stall->message : "";
    const std::string wait = caller_.Spell("wait", arguments_);
    if (pending.size() != 1) {
      return Fail(Code::kTimeout,
                  "{} requests have no reply yet, and go on; pick them up with `{} ID...`{}",
                  pending.size(), wait, why);
    }
    return Fail(Code::kTimeout, "{0} has no reply yet, and goes on; pick it up with `{1} {0}`{2}",
                pending.front().ToString(), wait, why);
  }

  const CommandCaller& caller_;
  const Arguments& arguments_;
  agentlink::Channel& channel_;
  bool several_ = false;  // Several replies are printed, and must be kept apart.
};

// Reads the arguments that `send` and `ask` have in common, except attachments.
template <class Op>
Result<Op> Compose(const CommandCaller& caller, const Arguments& arguments) {
  Op op{.to = arguments.Text("TO"), .key = arguments.Find("--key")};
  op.template_ = arguments.Find("--template");
  BH_ASSIGN(op.timeout_ms, arguments.FindDuration("--timeout"));
  BH_ASSIGN(op.cause, CauseOf(caller, arguments));
  BH_ASSIGN(op.body, ReadBody(arguments, "BODY"));
  return op;
}

Result<int> Send(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(wire::Send send, Compose<wire::Send>(caller, arguments));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(send.artifacts, StoreAttachments(*channel, arguments));
  BH_ASSIGN(const wire::Send::Answer answer, channel->Call(send));
  return ZeroOrError(PrintLine(answer.message.ToString()));
}

Result<void> CheckAskOptions(const Arguments& arguments) {
  if (arguments.Has("--mail") && !arguments.Has("--detach")) {
    return Error{Code::kInvalid, "--mail needs --detach"};
  }
  for (const auto& [one, other] :
       {std::pair("--detach", "--follow"), std::pair("--detach", "--into"),
        std::pair("--follow", "--json")}) {
    if (arguments.Has(one) && arguments.Has(other)) {
      return Fail(Code::kInvalid, "{} cannot be used with {}", one, other);
    }
  }
  return PrepareInto(arguments);
}

struct Identified {
  wire::MessageId id;

  BH_FIELDS(id)
};

Result<int> Ask(const CommandCaller& caller, const Arguments& arguments) {
  BH_TRY(CheckAskOptions(arguments));
  BH_ASSIGN(wire::Ask ask, Compose<wire::Ask>(caller, arguments));
  if (arguments.Has("--detach") || arguments.Has("--follow")) ask.detach = true;
  if (arguments.Has("--mail")) ask.mail = true;
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(ask.artifacts, StoreAttachments(*channel, arguments));

  if (!arguments.Has("--detach")) channel->OnStall(agentlink::PrintStall);
  const agentlink::Deadline deadline = agentlink::DeadlineAfter(ask.timeout_ms);
  BH_ASSIGN(const agentlink::Answered answered, channel->Finish(channel->Start(ask)));
  ReplyPrinter printer(caller, arguments, *channel);
  if (!ask.detach || answered.failure) return printer.PrintAnswer(answered);
  BH_ASSIGN(const wire::Ask::Answer answer, answered.As<wire::Ask::Answer>());
  if (arguments.Has("--follow")) return printer.Follow(answer.message, deadline);
  const wire::MessageId id = answer.message;
  return ZeroOrError(PrintLine(arguments.Has("--json") ? ToJson(Identified{id}) : id.ToString()));
}

Result<int> Wait(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(std::vector<wire::MessageId> requests, ListedIds(arguments, "ID"));
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  BH_TRY(PrepareInto(arguments));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  channel->OnStall(agentlink::PrintStall);
  return ReplyPrinter(caller, arguments, *channel).Wait(std::move(requests), timeout);
}

Result<int> Cancel(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const std::vector<wire::MessageId> messages, ListedIds(arguments, "ID"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  for (const wire::MessageId message : messages) BH_TRY(channel->Call(wire::Cancel{message}));
  return 0;
}

Result<int> State(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const wire::MessageId message, RequiredId(arguments, "ID"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const wire::Status::Answer status, channel->Call(wire::Status{message}));
  if (arguments.Has("--json")) return ZeroOrError(PrintLine(ToJson(Identified{message}, status)));
  BH_TRY(PrintLine(NameOf(status.state)));
  if (status.reason) Note(*status.reason);
  if (status.stall) Note(status.stall->message);
  return 0;
}

std::vector<Parameter> MessageParameters(std::initializer_list<Parameter> more) {
  std::vector<Parameter> parameters = WithAttach({
      P::Positional("TO", "An agent, a replica, a queue, a topic, or operator"),
      P::Positional("BODY", "The text; - reads stdin, and none is empty").Optional(),
  });
  parameters.push_back(
      P::Option("--key", "K", "Send once: a repeat gives the first id, and other content fails"));
  parameters.push_back(P::Option("--cause", "ID", "The message that this one comes of"));
  parameters.push_back(
      P::Option("--template", "NAME", "Which of a fresh agent's templates it runs in"));
  parameters.insert(parameters.end(), more);
  return parameters;
}

Command SendCommand() {
  return {.name = "send",
          .summary = "Send a message, and print its id",
          .details = "Once this returns, the message cannot be lost. A full mailbox makes it wait.",
          .example = "coder 'fix the parser' --attach src --gitignore",
          .parameters = MessageParameters(
              {P::Option("--timeout", "D", "How long to wait for room, such as 30s or 5m")})};
}

Command AskCommand() {
  return {.name = "ask",
          .summary = "Send a request, and print its reply",
          .details =
              "A failed reply is printed too, and exits 1. A timeout cancels nothing: it prints "
              "the request's id, for `wait`, and exits 4.",
          .example = "tester --attach src --into results\ncoder 'fix the parser' --detach",
          .parameters = MessageParameters({
              P::Option("--into", "DIR", "Save the reply's attachments there"),
              UnsafeSymlinksParameter(),
              P::Option("--timeout", "D", "How long to wait, such as 30s or 5m"),
              P::Flag("--json", "Print who answered and how the work ended, with the body"),
              P::Flag("--follow", "Print the output of `serve --stream` as it comes"),
              P::Flag("--detach", "Print the request's id, and do not wait"),
              P::Flag("--mail", "With --detach: the reply also comes as mail, for `recv`"),
          })};
}

Command WaitCommand() {
  return {.name = "wait",
          .summary = "Print the replies to earlier requests",
          .details =
              "It can be repeated. It exits 1 if any request failed. A timeout cancels nothing: "
              "it prints the ids that are pending, and exits 4. Several replies come in the order "
              "of their ids, each ending in a newline.",
          .example = "m1-7 m1-8 m1-9 --json",
          .parameters = {
              P::Positional("ID", "What `ask --detach` printed").Repeated(),
              P::Flag("--any", "Wait for one reply, and print only that"),
              P::Option("--timeout", "D", "How long to wait, such as 30s or 5m"),
              P::Option("--into", "DIR", "Save attachments there; for several replies, in DIR/ID"),
              UnsafeSymlinksParameter(),
              P::Flag("--json", "Print one object a line, with who answered and how it ended"),
          }};
}

}  // namespace

std::vector<Command> SendingCommands(const CommandCaller& caller) {
  return {
      caller.Define(SendCommand(), Send),
      caller.Define(AskCommand(), Ask),
      caller.Define(WaitCommand(), Wait),
      caller.Define({.name = "cancel",
                     .summary = "Withdraw a message, and end the work on it",
                     .example = "m1-7",
                     .parameters = {P::Positional("ID", "A message that you sent").Repeated()}},
                    Cancel),
      caller.Define({.name = std::string(caller.state_command),
                     .summary = "Print whether a message is pending, queued, held, done or dead",
                     .example = "m1-7 --json",
                     .parameters = {P::Positional("ID", "A message that you sent"),
                                    P::Flag("--json", "Also print its holder, attempt and end")}},
                    State),
  };
}

}  // namespace bulkhead::cli
