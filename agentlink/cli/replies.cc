#include "agentlink/cli/replies.h"

#include <set>

#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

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

}  // namespace

Result<int> ReplyPrinter::PrintAnswer(const Answered& answered) {
  if (answered.failure && answered.failure->reply) return PrintReply(*answered.failure->reply);
  if (IsTimeout(answered) && answered.failure->request) {
    return PrintTimeout({*answered.failure->request}, answered.failure->stall);
  }
  BH_ASSIGN(const wire::Ask::Answer answer, answered.As<wire::Ask::Answer>());
  if (!answer.reply) return Error{Code::kFailed, "the broker's answer has no reply"};
  return PrintReply(*answer.reply);
}

Result<int> ReplyPrinter::Wait(std::vector<MessageId> requests, std::optional<Duration> timeout) {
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

Result<int> ReplyPrinter::Follow(MessageId request, agentlink::Deadline deadline) {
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

Result<int> ReplyPrinter::PrintReply(const wire::Reply& reply) {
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
Result<int> ReplyPrinter::PrintPages(wire::Wait::Answer page) {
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

Result<int> ReplyPrinter::PrintTimeout(const std::vector<MessageId>& pending,
                                       const std::optional<wire::Stall>& stall) {
  std::string lines;
  for (const MessageId id : pending) {
    lines += (arguments_.Has("--json") ? ToJson(Pending{id}) : id.ToString()) + "\n";
  }
  BH_TRY(Print(lines));
  return TimedOut(pending, stall);
}

Error ReplyPrinter::TimedOut(const std::vector<MessageId>& pending,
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

}  // namespace bulkhead::cli
