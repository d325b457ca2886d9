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
constexpr size_t kListBudget = kToolBudget - 400;  // Beside a note on what to do next.

ToolField SecondsField() {
  return {"seconds", Type::kNumber,
          Format("How long to wait: {0} by default, and never longer. 0 only looks.",
                 kLongestWait.count())};
}

Result<agentlink::Deadline> WaitUntil(const ToolCall& visit) {
  BH_ASSIGN(const std::optional<uint64_t> seconds, visit.arguments.FindNumber("seconds"));
  const uint64_t most = kLongestWait.count();
  const std::chrono::seconds wanted(std::min(seconds.value_or(most), most));
  return agentlink::Earlier(visit.request.wait_until, agentlink::DeadlineAfter(wanted));
}

std::vector<ToolField> SendingFields(const ToolContext& desk) {
  std::vector<ToolField> fields = WithAttachments(
      desk, {{"to", Type::kText, "The receiver. NAME.SUFFIX is one of its replicas.", true},
             {"body", Type::kText, "The message. Attach anything long as a file.", true}});
  fields.push_back(
      {"key", Type::kText,
       "A repeat with the same key sends nothing new. Each different message needs its own."});
  const auto has_templates = [](const SessionAccess& team) {
    return std::ranges::any_of(team.send_to,
                               [](const wire::Peer& peer) { return peer.templates.has_value(); });
  };
  if (std::ranges::any_of(desk.teams(), has_templates)) {
    fields.push_back({"template", Type::kText, "Which of the receiver's templates it runs in."});
  }
  return fields;
}

template <class Op>
Result<Op> Compose(const ToolCall& visit) {
  Op op{.to = visit.arguments.Text("to"),
        .body = wire::Body::Of(visit.arguments.Text("body")),
        .key = visit.arguments.Find("key"),
        .template_ = visit.arguments.Find("template")};
  if (visit.desk.turn()) op.cause = visit.desk.turn()->message;
  BH_ASSIGN(op.artifacts, StoreAttached(visit));
  op.timeout_ms = agentlink::TimeLeft(visit.request.wait_until);
  return op;
}

Result<ToolResult> SendTool(ToolCall& visit) {
  BH_ASSIGN(const wire::Send send, Compose<wire::Send>(visit));
  BH_ASSIGN(const wire::Send::Answer sent, visit.line.Call(send));
  return ToolResult().Text("id", sent.message.ToString());
}

Result<ToolResult> PresentReply(const ToolCall& visit, const wire::Reply& reply, size_t budget) {
  ToolResult report;
  report.Text("id", reply.id.ToString()).Text("from", reply.from).Flag("ok", reply.ok);
  if (!reply.ok) report.Text("ended", NameOf(reply.ended));
  BH_TRY(visit.desk.files().Present(visit.line.channel(),
                                    {.session = visit.team.session,
                                     .label = reply.id.ToString(),
                                     .body = reply.body,
                                     .attachments = reply.artifacts,
                                     .error = reply.error},
                                    budget, report));
  return report;
}

Result<ToolResult> AwaitReplies(ToolCall& visit, std::vector<MessageId> pending) {
  BH_ASSIGN(const agentlink::Deadline until, WaitUntil(visit));
  wire::Wait wait{pending, true, agentlink::TimeLeft(until)};
  if (visit.desk.turn()) wait.cause = visit.desk.turn()->message;
  BH_ASSIGN(const agentlink::Answered answered,
            visit.line.Finish(visit.line.channel().Start(wait)));
  const auto answer = answered.As<wire::Wait::Answer>();
  if (!answer && answer.error().code != Code::kTimeout) return answer.error();
  BoundedList page(kListBudget);
  const size_t count = answer ? std::min(answer->replies.size(), kMostInResult) : 0;
  for (size_t i = 0; i < count; ++i) {
    const wire::Reply& reply = answer->replies[i];
    BH_ASSIGN(ToolResult item, PresentReply(visit, reply, kListBudget / count - 1));
    if (!page.Add(std::move(item))) break;
    std::erase(pending, reply.id);
    if (!visit.line.IsAbandoned()) visit.tray.Forget(reply.id);
  }
  ToolResult report;
  report.List("replies", page.items());
  if (pending.empty()) return report;
  report.Ids("pending", pending);
  if (answered.failure && answered.failure->stall) {
    return report.Text("stalled", Fitting(answered.failure->stall->message, kListBudget))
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

Result<ToolResult> AskForMail(ToolCall& visit, wire::Ask ask) {
  if (visit.arguments.Has("seconds")) {
    return Error{Code::kInvalid, "with `mail` nothing waits, so leave out `seconds`"};
  }
  const std::optional<ServedMessage>& turn = visit.desk.turn();
  Fd defer_file;
  if (turn) {
    BH_ASSIGN(defer_file, OpenDeferFile(*turn));
  }
  ask.mail = true;
  BH_ASSIGN(const wire::Ask::Answer asked, visit.line.Call(ask));
  ToolResult report;
  report.Text("id", asked.message.ToString());
  if (!turn) return report.Text("next", "The reply will come as mail, to `receive`.");
  BH_TRY(WriteAll(defer_file.get(), asked.message.ToString() + '\n'));
  return report.Text("next",
                     "End your turn once nothing else is left to do. The reply starts another.");
}

Result<ToolResult> AskTool(ToolCall& visit) {
  BH_ASSIGN(wire::Ask ask, Compose<wire::Ask>(visit));
  ask.detach = true;
  if (visit.arguments.Has("mail")) return AskForMail(visit, std::move(ask));
  BH_ASSIGN(const wire::Ask::Answer asked, visit.line.Call(ask));
  visit.tray.Await(asked.message);
  return AwaitReplies(visit, {asked.message});
}

Result<ToolResult> WaitTool(ToolCall& visit) {
  BH_ASSIGN(std::vector<MessageId> ids, cli::ListedIds(visit.arguments, "ids"));
  if (ids.empty()) {
    BH_ASSIGN(ReceivedMessages::Standing standing, visit.tray.Review(visit.line));
    ids = std::move(standing.awaited);
  }
  if (ids.empty()) return Error{Code::kInvalid, "no reply is awaited; name requests in `ids`"};
  return AwaitReplies(visit, std::move(ids));
}

Result<ToolResult> CancelTool(ToolCall& visit) {
  BH_ASSIGN(const std::optional<MessageId> id, cli::OptionalId(visit.arguments, "id"));
  const std::optional<std::string> instance = visit.arguments.Find("instance");
  if (id.has_value() == instance.has_value()) {
    return Error{Code::kInvalid, "give either `id` or `instance`"};
  }
  if (instance) {
    BH_TRY(visit.line.Call(wire::Stop{*instance}));
    return ToolResult().Text("stopped", *instance);
  }
  BH_TRY(visit.line.Call(wire::Cancel{*id}));
  visit.tray.Forget(*id);
  return ToolResult().Text("cancelled", id->ToString());
}

// One whose files cannot be saved must not block those behind it.
ToolResult PresentMessage(const ToolCall& visit, const wire::Message& message, size_t budget) {
  ToolResult report;
  report.Text("id", message.id.ToString()).Text("from", message.from).Text("to", message.to);
  if (message.request) report.Flag("needs_reply", true);
  if (message.reply_to) report.Text("reply_to", message.reply_to->ToString());
  if (message.attempt > 1) report.Number("attempt", message.attempt);
  const Result<void> saved = visit.desk.files().Present(visit.line.channel(),
                                                        {.session = visit.team.session,
                                                         .label = message.id.ToString(),
                                                         .body = message.body,
                                                         .attachments = message.artifacts,
                                                         .error = message.error},
                                                        budget, report);
  if (saved) return report;
  return report.Text("not_saved", Fitting(saved.error().message, budget / 4))
      .Text("next", "Mend that and receive again. Listing it in `seen` gives up its content.");
}

Result<ToolResult> ReceiveTool(ToolCall& visit) {
  BH_ASSIGN(const std::vector<MessageId> seen, cli::ListedIds(visit.arguments, "seen"));
  BH_ASSIGN(const std::optional<uint64_t> max, visit.arguments.FindNumber("max"));
  BH_ASSIGN(const agentlink::Deadline until, WaitUntil(visit));
  BH_TRY(visit.tray.MarkSeen(visit.line, seen));
  // A reader of a queue that took more than it starts on would keep work from the others.
  const bool shares_mail = !visit.team.session && (visit.team.name.find('.') != std::string::npos ||
                                                   std::ranges::count(visit.team.hear_from, "queue",
                                                                      &wire::Peer::kind) > 0);
  const size_t most =
      std::min<size_t>(max.value_or(shares_mail ? 1 : kMostInResult), kMostInResult);
  BoundedList page(kListBudget);
  if (most == 0) return ToolResult().List("messages", page.items());
  BH_ASSIGN(const std::vector<wire::Message> messages,
            visit.tray.Unseen(visit.line, most, until, visit.request.abandoned));
  for (const wire::Message& message : messages) {
    if (!page.Add(PresentMessage(visit, message, kListBudget / messages.size() - 1))) break;
    visit.shown.push_back(message.id);
  }
  ToolResult report;
  report.List("messages", page.items());
  if (messages.empty()) return report;
  return report.Text("next", "Each comes again until you `reply` to it or list it in `seen`.");
}

Result<ToolResult> ReplyTool(ToolCall& visit) {
  wire::Respond reply{.body = wire::Body::Of(visit.arguments.Text("body")),
                      .error = visit.arguments.Find("error")};
  BH_ASSIGN(const std::optional<MessageId> id, cli::OptionalId(visit.arguments, "id"));
  reply.message = id ? *id : visit.desk.turn().value_or(ServedMessage{}).message;
  BH_ASSIGN(reply.artifacts, StoreAttached(visit));
  BH_TRY(visit.line.Call(reply));
  visit.tray.Forget(reply.message);
  return ToolResult().Text("answered", reply.message.ToString());
}

Result<ToolResult> ReadTool(ToolCall& visit) {
  BH_ASSIGN(const std::optional<uint64_t> offset, visit.arguments.FindNumber("offset"));
  return visit.desk.files().Read(visit.arguments.Text("path"), offset.value_or(0));
}

Tool AskDefinition(ToolContext& desk, const std::string& peers) {
  std::vector<ToolField> fields = SendingFields(desk);
  fields.push_back(SecondsField());
  fields.push_back(
      {"mail", Type::kFlag,
       desk.turn() ? "Return at once, so that you can end your turn. Each reply then starts a new "
                     "turn, and whoever asked you waits until the last of those ends. Use it for "
                     "work that takes minutes: it costs nothing, unlike `wait`."
                   : "Return at once, and have the reply come as mail."});
  return desk.Define({.name = "ask",
                      .description = "Send a request and wait for its reply. If that takes longer "
                                     "than this call may, the result names it as `pending`, and "
                                     "the work goes on: do not ask again. You can reach: " +
                                     peers,
                      .fields = std::move(fields)},
                     AskTool);
}

Tool ReceiveDefinition(ToolContext& desk) {
  return desk.Define(
      {.name = "receive",
       .description =
           "Get your mail, waiting for some if there is none. Answer a message that `needs_reply` "
           "with `reply`. Every message is shown again until you reply to it or list it in `seen`, "
           "so do that before you finish. Mail comes from: " +
           desk.DescribePeers(&SessionAccess::hear_from, /*boards=*/false),
       .fields = {{"seen", Type::kTexts, "Ids of messages that you need not be shown again."},
                  {"max", Type::kNumber,
                   Format("How many to take, up to {}. 0 only records `seen`.", kMostInResult)},
                  SecondsField()}},
      ReceiveTool);
}

Tool ReplyDefinition(ToolContext& desk) {
  const bool has_turn = desk.turn().has_value();
  return desk.Define(
      {.name = "reply",
       .description = has_turn ? "Answer a request now, or with attachments. Without this, the "
                                 "last words of your turn are the answer."
                               : "Answer a message that `needs_reply`, once. Its sender waits.",
       .fields = WithAttachments(
           desk, {{"id", Type::kText,
                   has_turn ? "The request; by default this turn's." : "The request.", !has_turn},
                  {"body", Type::kText, "The answer.", true},
                  {"error", Type::kText, "Only if the work failed: why."}})},
      ReplyTool);
}

}  // namespace

std::vector<Tool> MailTools(ToolContext& desk) {
  const std::string peers = desk.DescribePeers(&SessionAccess::send_to, /*boards=*/false);
  std::vector<Tool> tools = {
      desk.Define({.name = "send",
                   .description = "Send a message that needs no answer. You can reach: " + peers,
                   .fields = SendingFields(desk)},
                  SendTool),
      AskDefinition(desk, peers),
      desk.Define({.name = "wait",
                   .description = "Wait for replies to earlier asks, and return once there is "
                                  "one. Replies are kept, so this can be repeated at any time.",
                   .fields = {{"ids", Type::kTexts, "The requests; by default all `awaiting`."},
                              SecondsField()}},
                  WaitTool),
      desk.Define({.name = "cancel",
                   .description = "Withdraw a message of yours and stop the work on it, or end a "
                                  "named replica that you started by sending to it.",
                   .effect = Effect::kDestroys,
                   .fields = {{"id", Type::kText, "The message."},
                              {"instance", Type::kText, "The replica, as NAME.SUFFIX."}}},
                  CancelTool)};
  // Under `serve`, each message is a turn of its own.
  if (!desk.turn()) tools.push_back(ReceiveDefinition(desk));
  tools.push_back(ReplyDefinition(desk));
  tools.push_back(desk.Define(
      {.name = "read",
       .description = "Read a page of a file that a result named, such as a `body_file` or an "
                      "attachment, or list such a folder. Your own file tools work on them too.",
       .effect = Effect::kReads,
       .fields = {{"path", Type::kText, "The file or folder.", true},
                  {"offset", Type::kNumber, "In bytes: the last page's `next_offset`."}}},
      ReadTool));
  std::ranges::move(BoardTools(desk), std::back_inserter(tools));
  return tools;
}

}  // namespace bulkhead::mcp
