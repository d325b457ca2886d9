#include <unistd.h>

#include <functional>

#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/describe.h"
#include "frontends/cli/session_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;
using control::DeadLetter;

Result<void> ForEachLetter(Channel& channel,
                           const std::function<Result<void>(const DeadLetter&)>& visit) {
  for (control::DeadList call;;) {
    BH_ASSIGN(const auto page, channel.Call(call));
    if (page.letters.empty()) return {};
    for (const DeadLetter& letter : page.letters) BH_TRY(visit(letter));
    call.after = page.letters.back().id;
  }
}

Result<int> List(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  if (arguments.Has("--json")) {
    BH_TRY(ForEachLetter(*channel, [](const auto& letter) { return PrintLine(ToJson(letter)); }));
    return 0;
  }
  TextTable table({"ID", "FROM", "TO", "ATTEMPTS", "WHY"});
  BH_TRY(ForEachLetter(*channel, [&](const DeadLetter& letter) -> Result<void> {
    const std::string content = DescribeContent(letter.body, letter.artifacts);
    table.Add({{letter.id.ToString()},
               {letter.from},
               {letter.to},
               {std::to_string(letter.attempt)},
               {content.empty() ? letter.error : letter.error + "; it says: " + content}});
    return {};
  }));
  return ZeroOrError(Print(table.Render(Style::For(STDOUT_FILENO))));
}

// Retries or drops the letters.
template <class Op>
Result<int> ApplyToLetters(const Arguments& arguments) {
  BH_ASSIGN(std::vector<wire::MessageId> ids, ListedIds(arguments, "ID"));
  if (ids.empty() != arguments.Has("--all")) {
    return Error{Code::kInvalid, "give either the ids of dead letters or --all"};
  }
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  if (ids.empty()) {
    BH_TRY(ForEachLetter(*channel, [&](const DeadLetter& letter) -> Result<void> {
      ids.push_back(letter.id);
      return {};
    }));
  }
  return CallForEachMessage(*channel, ids,
                            [&](wire::MessageId id) { return channel->Start(Op{id}); });
}

}  // namespace

std::vector<Command> DeadLetterCommands() {
  const std::vector<Parameter> which = {
      SessionParameter(), Parameter::Positional("ID", "A dead letter").Optional().Repeated(),
      Parameter::Flag("--all", "Every dead letter of the session")};
  return {{.name = "dead list",
           .summary = "List the messages that ran out of attempts or lost their receiver",
           .example = "bulkhead dead list review",
           .parameters = {SessionParameter(),
                          Parameter::Flag("--json", "Print each letter as a line of JSON")},
           .run = List},
          {.name = "dead retry",
           .summary = "Put dead letters back in their mailboxes",
           .details = "Each keeps its id, and has all its attempts again.",
           .example = "bulkhead dead retry review m1-7\nbulkhead dead retry review --all",
           .parameters = which,
           .run = ApplyToLetters<control::DeadRetry>},
          {.name = "dead drop",
           .summary = "Delete dead letters",
           .example = "bulkhead dead drop review m1-7\nbulkhead dead drop review --all",
           .parameters = which,
           .run = ApplyToLetters<control::DeadDrop>}};
}

}  // namespace bulkhead::cli
