// The MCP tools that send, ask, wait, receive and reply.

#include <fcntl.h>

#include <algorithm>

#include "agentlink/cli/shared.h"
#include "agentlink/mcp/tool_context.h"
#include "base/format.h"

namespace bulkhead::mcp {
namespace {

using Type = ToolField::Type;
using wire::MessageId;

constexpr size_t kMostInResult = 8;
constexpr size_t kListBudget = kToolBudget - 400;  // Leaves room for a note on what to do next.

ToolField SecondsField() {
  return {"seconds", Type::kNumber,
          Format("How long to wait: {0} by default, and never longer. 0 only looks.",
                 kLongestWait.count())};
}

Result<agentlink::Deadline> WaitUntil(const ToolCall& call) {
  BH_ASSIGN(const std::optional<uint64_t> seconds, call.arguments.FindNumber("seconds"));
  const uint64_t most = kLongestWait.count();
  const std::chrono::seconds wanted(std::min(seconds.value_or(most), most));
  return agentlink::Earlier(call.request.wait_until, agentlink::DeadlineAfter(wanted));
}

std::vector<ToolField> SendingFields(const ToolContext& context) {
  std::vector<ToolField> fields = WithAttachments(
      context, {{"to", Type::kText, "The receiver. NAME.SUFFIX is one of its replicas.", true},
                {"body", Type::kText, "The message. Attach anything long as a file.", true}});
  fields.push_back(
      {"key", Type::kText,
       "A repeat with the same key sends nothing new. Each different message needs its own."});
  const auto has_templates = [](const SessionAccess& team) {
    return std::ranges::any_of(team.send_to,
                               [](const wire::Peer& peer) { return peer.templates.has_value(); });
  };
  if (std::ranges::any_of(context.teams(), has_templates)) {
    fields.push_back({"template", Type::kText, "Which of the receiver's templates it runs in."});
  }
  return fields;
}

template <class Op>
Result<Op> Compose(const ToolCall& call) {
  Op op{.to = call.arguments.Text("to"),
        .body = wire::Body::Of(call.arguments.Text("body")),
        .key = call.arguments.Find("key"),
        .template_ = call.arguments.Find("template")};
  if (call.context.turn()) op.cause = call.context.turn()->message;
  BH_ASSIGN(op.artifacts, StoreAttached(call));
  op.timeout_ms = agentlink::TimeLeft(call.request.wait_until);
  return op;
}

Result<ToolResult> SendTool(ToolCall& call) {
  BH_ASSIGN(const wire::Send send, Compose<wire::Send>(call));
  BH_ASSIGN(const wire::Send::Answer sent, call.broker.Call(send));
  return ToolResult().Text("id", sent.message.ToString());
}

Result<ToolResult> PresentReply(const ToolCall& call, const wire::Reply& reply, size_t budget) {
  ToolResult report;
  report.Text("id", reply.id.ToString()).Text("from", reply.from).Flag("ok", reply.ok);
  if (!reply.ok) report.Text("ended", NameOf(reply.ended));
  BH_TRY(call.context.files().Present(call.broker.channel(),
                                      {.session = call.team.session,
                                       .label = reply.id.ToString(),
                                       .body = reply.body,
                                       .attachments = reply.artifacts,
                                       .error = reply.error},
                                      budget, report));
  return report;
}

Result<ToolResult> AwaitReplies(ToolCall& call, std::vector<MessageId> pending) {
  BH_ASSIGN(const agentlink::Deadline until, WaitUntil(call));
  wire::Wait wait{pending, true, agentlink::TimeLeft(until)};
  if (call.context.turn()) wait.cause = call.context.turn()->message;
  BH_ASSIGN(const agentlink::Answered answered,
            call.broker.Finish(call.broker.channel().Start(wait)));
  const auto answer = answered.As<wire::Wait::Answer>();
  if (!answer && answer.error().code != Code::kTimeout) return answer.error();
  BoundedList page(kListBudget);
  const size_t count = answer ? std::min(answer->replies.size(), kMostInResult) : 0;
  for (size_t i = 0; i < count; ++i) {
    const wire::Reply& reply = answer->replies[i];
    BH_ASSIGN(ToolResult item, PresentReply(call, reply, kListBudget / count - 1));
    if (!page.Add(std::move(item))) break;
    std::erase(pending, reply.id);
    if (!call.broker.IsAbandoned()) call.received.Forget(reply.id);
  }
  ToolResult report;
  report.List("replies", page.items());
  if (pending.empty()) return report;
  report.Ids("pending", pending);
  if (answered.failure && answered.failure->stall) {
    return report.Text("stalled", CutToFit(answered.failure->stall->message, kListBudget))
        .Text("next", "The request stands, but no work is done on it until a person acts.");
  }
  return report.Text("next", "The work goes on. Call `wait` for it.");
}

// Has `serve` keep this turn's message, and start another turn for it when the reply comes.
Result<Fd> OpenDeferFile(const ServedMessage& turn) {
  if (!turn.defer_file) {
    return Error{Code::kUnsupported,
                 "this turn cannot be put off, since its message has a lease or this server was "
                 "not given $AGENTLINK_DEFER; ask without `mail`, and then `wait`"};
  }
  return Open(*turn.defer_file, O_WRONLY | O_APPEND | O_CREAT);
}

Result<ToolResult> AskForMail(ToolCall& call, wire::Ask ask) {
  if (call.arguments.Has("seconds")) {
    return Error{Code::kInvalid, "with `mail` nothing waits, so leave out `seconds`"};
  }
  const std::optional<ServedMessage>& turn = call.context.turn();
  Fd defer_file;
  if (turn) {
    BH_ASSIGN(defer_file, OpenDeferFile(*turn));
  }
  ask.mail = true;
  BH_ASSIGN(const wire::Ask::Answer asked, call.broker.Call(ask));
  ToolResult report;
  report.Text("id", asked.message.ToString());
  if (!turn) return report.Text("next", "The reply will come as mail, to `receive`.");
  BH_TRY(WriteAll(defer_file.get(), asked.message.ToString() + '\n'));
  return report.Text("next",
                     "End your turn once nothing else is left to do. The reply starts another.");
}

Result<ToolResult> AskTool(ToolCall& call) {
  BH_ASSIGN(wire::Ask ask, Compose<wire::Ask>(call));
  ask.detach = true;
  if (call.arguments.Has("mail")) return AskForMail(call, std::move(ask));
  BH_ASSIGN(const wire::Ask::Answer asked, call.broker.Call(ask));
  call.received.Await(asked.message);
  return AwaitReplies(call, {asked.message});
}

Result<ToolResult> WaitTool(ToolCall& call) {
  BH_ASSIGN(std::vector<MessageId> ids, cli::ListedIds(call.arguments, "ids"));
  if (ids.empty()) {
    BH_ASSIGN(ReceivedMessages::Outstanding outstanding,
              call.received.ListOutstanding(call.broker));
    ids = std::move(outstanding.awaited);
  }
  if (ids.empty()) return Error{Code::kInvalid, "no reply is awaited; name requests in `ids`"};
  return AwaitReplies(call, std::move(ids));
}

Result<ToolResult> CancelTool(ToolCall& call) {
  BH_ASSIGN(const std::optional<MessageId> id, cli::OptionalId(call.arguments, "id"));
  const std::optional<std::string> instance = call.arguments.Find("instance");
  if (id.has_value() == instance.has_value()) {
    return Error{Code::kInvalid, "give either `id` or `instance`"};
  }
  if (instance) {
    BH_TRY(call.broker.Call(wire::Stop{*instance}));
    return ToolResult().Text("stopped", *instance);
  }
  BH_TRY(call.broker.Call(wire::Cancel{*id}));
  call.received.Forget(*id);
  return ToolResult().Text("cancelled", id->ToString());
}

// A message whose files cannot be saved is still shown, so that it does not block those behind it.
ToolResult PresentMessage(const ToolCall& call, const wire::Message& message, size_t budget) {
  ToolResult report;
  report.Text("id", message.id.ToString()).Text("from", message.from).Text("to", message.to);
  if (message.request) report.Flag("needs_reply", true);
  if (message.reply_to) report.Text("reply_to", message.reply_to->ToString());
  if (message.attempt > 1) report.Number("attempt", message.attempt);
  const Result<void> saved = call.context.files().Present(call.broker.channel(),
                                                          {.session = call.team.session,
                                                           .label = message.id.ToString(),
                                                           .body = message.body,
                                                           .attachments = message.artifacts,
                                                           .error = message.error},
                                                          budget, report);
  if (saved) return report;
  return report.Text("not_saved", CutToFit(saved.error().message, budget / 4))
      .Text("next", "Mend that and receive again. Listing it in `seen` gives up its content.");
}

Result<ToolResult> ReceiveTool(ToolCall& call) {
  BH_ASSIGN(const std::vector<MessageId> seen, cli::ListedIds(call.arguments, "seen"));
  BH_ASSIGN(const std::optional<uint64_t> max, call.arguments.FindNumber("max"));
  BH_ASSIGN(const agentlink::Deadline until, WaitUntil(call));
  BH_TRY(call.received.MarkSeen(call.broker, seen));
  // A reader of a queue that took more than it starts on would keep work from the others.
  const bool shares_mail = !call.team.session && (call.team.name.find('.') != std::string::npos ||
                                                  std::ranges::count(call.team.hear_from, "queue",
                                                                     &wire::Peer::kind) > 0);
  const size_t most =
      std::min<size_t>(max.value_or(shares_mail ? 1 : kMostInResult), kMostInResult);
  BoundedList page(kListBudget);
  if (most == 0) return ToolResult().List("messages", page.items());
  BH_ASSIGN(const std::vector<wire::Message> messages,
            call.received.Unseen(call.broker, most, until, call.request.abandoned));
  for (const wire::Message& message : messages) {
    if (!page.Add(PresentMessage(call, message, kListBudget / messages.size() - 1))) break;
    call.shown.push_back(message.id);
  }
  ToolResult report;
  report.List("messages", page.items());
  if (messages.empty()) return report;
  return report.Text("next", "Each comes again until you `reply` to it or list it in `seen`.");
}

Result<ToolResult> ReplyTool(ToolCall& call) {
  wire::Respond reply{.body = wire::Body::Of(call.arguments.Text("body")),
                      .error = call.arguments.Find("error")};
  BH_ASSIGN(const std::optional<MessageId> id, cli::OptionalId(call.arguments, "id"));
  reply.message = id ? *id : call.context.turn().value_or(ServedMessage{}).message;
  BH_ASSIGN(reply.artifacts, StoreAttached(call));
  BH_TRY(call.broker.Call(reply));
  call.received.Forget(reply.message);
  return ToolResult().Text("answered", reply.message.ToString());
}

Result<ToolResult> ReadTool(ToolCall& call) {
  BH_ASSIGN(const std::optional<uint64_t> offset, call.arguments.FindNumber("offset"));
  return call.context.files().Read(call.arguments.Text("path"), offset.value_or(0));
}

Tool AskDefinition(ToolContext& context, const std::string& peers) {
  std::vector<ToolField> fields = SendingFields(context);
  fields.push_back(SecondsField());
  fields.push_back(
      {"mail", Type::kFlag,
       context.turn()
           ? "Return at once, so that you can end your turn. Each reply then starts a new "
             "turn, and whoever asked you waits until the last of those ends. Use it for "
             "work that takes minutes: it costs nothing, unlike `wait`."
           : "Return at once, and have the reply come as mail."});
  return context.Define(
      {.name = "ask",
       .description = "Send a request and wait for its reply. If that takes longer "
                      "than this call may, the result names it as `pending`, and "
                      "the work goes on: do not ask again. You can reach: " +
                      peers,
       .fields = std::move(fields)},
      AskTool);
}

Tool ReceiveDefinition(ToolContext& context) {
  return context.Define(
      {.name = "receive",
       .description =
           "Get your mail, waiting for some if there is none. Answer a message that `needs_reply` "
           "with `reply`. Every message is shown again until you reply to it or list it in `seen`, "
           "so do that before you finish. Mail comes from: " +
           context.DescribePeers(&SessionAccess::hear_from, /*boards=*/false),
       .fields = {{"seen", Type::kTexts, "Ids of messages that you need not be shown again."},
                  {"max", Type::kNumber,
                   Format("How many to take, up to {}. 0 only records `seen`.", kMostInResult)},
                  SecondsField()}},
      ReceiveTool);
}

Tool ReplyDefinition(ToolContext& context) {
  const bool has_turn = context.turn().has_value();
  return context.Define(
      {.name = "reply",
       .description = has_turn ? "Answer a request now, or with attachments. Without this, the "
                                 "last words of your turn are the answer."
                               : "Answer a message that `needs_reply`, once. Its sender waits.",
       .fields = WithAttachments(
           context,
           {{"id", Type::kText, has_turn ? "The request; by default this turn's." : "The request.",
             !has_turn},
            {"body", Type::kText, "The answer.", true},
            {"error", Type::kText, "Only if the work failed: why."}})},
      ReplyTool);
}

}  // namespace

std::vector<Tool> MailTools(ToolContext& context) {
  const std::string peers = context.DescribePeers(&SessionAccess::send_to, /*boards=*/false);
  std::vector<Tool> tools = {
      context.Define({.name = "send",
                      .description = "Send a message that needs no answer. You can reach: " + peers,
                      .fields = SendingFields(context)},
                     SendTool),
      AskDefinition(context, peers),
      context.Define({.name = "wait",
                      .description = "Wait for replies to earlier asks, and return once there is "
                                     "one. Replies are kept, so this can be repeated at any time.",
                      .fields = {{"ids", Type::kTexts, "The requests; by default all `awaiting`."},
                                 SecondsField()}},
                     WaitTool),
      context.Define(
          {.name = "cancel",
           .description = "Withdraw a message of yours and stop the work on it, or end a "
                          "named replica that you started by sending to it.",
           .effect = Effect::kDestroys,
           .fields = {{"id", Type::kText, "The message."},
                      {"instance", Type::kText, "The replica, as NAME.SUFFIX."}}},
          CancelTool)};
  // Under `serve`, each message is a turn of its own.
  if (!context.turn()) tools.push_back(ReceiveDefinition(context));
  tools.push_back(ReplyDefinition(context));
  tools.push_back(context.Define(
      {.name = "read",
       .description = "Read a page of a file that a result named, such as a `body_file` or an "
                      "attachment, or list such a folder. Your own file tools work on them too.",
       .effect = Effect::kReads,
       .fields = {{"path", Type::kText, "The file or folder.", true},
                  {"offset", Type::kNumber, "In bytes: the last page's `next_offset`."}}},
      ReadTool));
  std::ranges::move(BoardTools(context), std::back_inserter(tools));
  return tools;
}

}  // namespace bulkhead::mcp
