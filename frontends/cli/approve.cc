
#include <algorithm>

#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/core_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using core::PendingMessage;

template <class Visit>
Result<void> ForEachPending(agentlink::Channel& channel, const Visit& visit) {
  for (control::Approvals call;;) {
    BH_ASSIGN(const auto page, channel.Call(call));
    if (page.messages.empty()) return {};
    for (const PendingMessage& message : page.messages) BH_TRY(visit(message));
    call.after = page.messages.back().id;
  }
}

// Shows all of the body, since a person must not approve what was cut off. The body is indented, so
// that it cannot pass for another message.
std::string DescribePending(const PendingMessage& message) {
  std::string text = Format("{}  {} -> {}  {}\n", message.id.ToString(), message.from, message.to,
                            message.request ? "request" : "message");
  const std::string body = BodyText(message.body);
  for (std::string_view rest = body; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    text += "  | " + Printable(line) + '\n';
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
  }
  for (const wire::Attachment& attachment : message.artifacts) {
    text += Format("  {} {}\n", Printable(DescribeContent(wire::Body::Of(""), {&attachment, 1})),
                   attachment.ref);
  }
  return text;
}

Result<int> ListPending(agentlink::Channel& channel, bool as_json) {
  bool is_any = false;
  BH_TRY(ForEachPending(channel, [&](const PendingMessage& message) {
    is_any = true;
    return as_json ? PrintLine(ToJson(message)) : Print(DescribePending(message));
  }));
  if (!is_any && !as_json) Note("no message waits for approval");
  return 0;
}

Result<int> DecidePending(const Arguments& arguments) {
  BH_ASSIGN(std::vector<wire::MessageId> ids, ListedIds(arguments, "ID"));
  const bool all = arguments.Has("--all");
  const bool lists = ids.empty() && !all;
  const std::optional<std::string> reason = arguments.Find("--reject");
  if ((all && !ids.empty()) || (reason && lists)) {
    return Error{Code::kInvalid, "give either the ids of messages or --all"};
  }
  if (arguments.Has("--json") && !lists) {
    return Error{Code::kInvalid, "--json is for the list; give no ID and no --all"};
  }
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  if (lists) return ListPending(*channel, arguments.Has("--json"));
  if (all) {
    BH_TRY(ForEachPending(*channel, [&](const PendingMessage& message) -> Result<void> {
      ids.push_back(message.id);
      return {};
    }));
  }
  return CallForEachMessage(*channel, ids, [&](wire::MessageId id) {
    return reason ? channel->Start(control::Reject{id, *reason})
                  : channel->Start(control::Approve{id});
  });
}

}  // namespace

Command ApproveCommand() {
  return {.name = "approve",
          .summary = "List, release or reject the messages that wait for approval",
          .details =
              "A link with `approve: true` holds each message until it is released or rejected. "
              "With no ID this lists them in full; `bulkhead get` fetches an attachment.",
          .example =
              "bulkhead approve review\n"
              "bulkhead approve review m1-7\n"
              "bulkhead approve review m1-8 --reject 'it names a customer'",
          .parameters = {SessionParameter(),
                         Parameter::Positional("ID", "A message that waits").Optional().Repeated(),
                         Parameter::Flag("--all", "Every message that waits"),
                         Parameter::Option("--reject", "REASON",
                                           "Reject them, and tell the sender why"),
                         Parameter::Flag("--json", "List each message as a line of JSON")},
          .run = DecidePending};
}

}  // namespace bulkhead::cli
