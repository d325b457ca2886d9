// The command `step`, which settles, sends and writes boards atomically.

#include "agentlink/cli/content.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;
using wire::Body;

Result<wire::Step> ReadJson(const Arguments& arguments) {
  if (!arguments.Has("JSON")) return wire::Step();
  BH_ASSIGN(const std::string text, ReadInput(arguments, "JSON"));
  BH_ASSIGN(const std::string packed, JsonToPacked(text));
  // The broker has the limit on nesting.
  return wire::Decode<wire::Step>(packed, {.strict = true, .nesting = packed.size()});
}

// Each use of an option that takes `count` values.
std::vector<std::span<const std::string>> Uses(const Arguments& arguments, std::string_view name,
                                               size_t count) {
  std::vector<std::span<const std::string>> uses;
  const std::span<const std::string> values = arguments.List(name);
  for (size_t at = 0; at + count <= values.size(); at += count) {
    uses.push_back(values.subspan(at, count));
  }
  return uses;
}

Result<void> AddOptions(const Arguments& arguments, wire::Step& step) {
  BH_ASSIGN(const std::vector<wire::MessageId> acks, ListedIds(arguments, "--ack"));
  step.ack.insert(step.ack.end(), acks.begin(), acks.end());
  BH_ASSIGN(const std::vector<wire::MessageId> nacks, ListedIds(arguments, "--nack"));
  for (const wire::MessageId id : nacks) step.nack.push_back({.message = id});
  for (const auto use : Uses(arguments, "--reply", 2)) {
    BH_ASSIGN(const wire::MessageId id, ParseId("--reply", use[0]));
    step.reply.push_back({.message = id, .body = Body::Of(use[1])});
  }
  for (const auto use : Uses(arguments, "--send", 2)) {
    step.send.push_back({.to = use[0], .body = Body::Of(use[1])});
  }
  for (const auto use : Uses(arguments, "--set", 3)) {
    step.board_set.push_back({.board = use[0], .key = use[1], .value = Body::Of(use[2])});
  }
  for (const auto use : Uses(arguments, "--set-if", 4)) {
    BH_ASSIGN(const uint64_t version, ParseNumber("--set-if", use[3]));
    step.board_set.push_back(
        {.board = use[0], .key = use[1], .value = Body::Of(use[2]), .if_version = version});
  }
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  if (timeout) step.timeout_ms = timeout;
  return {};
}

Result<int> Step(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(wire::Step step, ReadJson(arguments));
  BH_TRY(AddOptions(arguments, step));
  if (step.ack.empty() && step.nack.empty() && step.reply.empty() && step.send.empty() &&
      step.board_set.empty()) {
    return Error{Code::kInvalid, "the step is empty; give it JSON, or options such as --ack"};
  }
  BH_ASSIGN(const std::optional<wire::MessageId> cause, CauseOf(caller, arguments));
  for (wire::StepSend& send : step.send) {
    if (!send.cause) send.cause = cause;
  }
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const agentlink::Answered answered, channel->Finish(channel->Start(step)));
  if (answered.failure && answered.failure->current) {
    BH_TRY(PrintLine(ToJson(*answered.failure->current)));
  }
  BH_ASSIGN(const auto answer, answered.As<wire::Step::Answer>());
  return ZeroOrError(PrintLine(ToJson(answer)));
}

}  // namespace

Command StepCommand(const CommandCaller& caller) {
  return caller.Define(
      {.name = "step",
       .summary = "Settle, send and write boards, together or not at all",
       .details =
           "It prints JSON: the new messages' ids and the keys' new versions, or on a conflict the "
           "current entry. For keys, attachments or requests, give the step as JSON, with the "
           "wire's lists: ack, nack, reply, send and board_set.",
       .example = "--ack m1-7 --send tester 'parser fixed' --set plan parser done\n"
                  R"('{"ack": ["m1-7"], "send": [{"to": "tester", "body": "go", "key": "k"}]}')",
       .parameters =
           {
               P::Positional("JSON", "The step; - reads stdin. Options add to it").Optional(),
               P::Option("--ack", "ID", "Mark a held message as done").Repeated(),
               P::Option("--nack", "ID", "Give a held message back").Repeated(),
               P::Option("--reply", "ID BODY", "Answer a held request").Repeated(),
               P::Option("--send", "TO BODY", "Send a message").Repeated(),
               P::Option("--set", "BOARD KEY VALUE", "Write a key").Repeated(),
               P::Option("--set-if", "BOARD KEY VALUE N", "Write a key that is at version N")
                   .Repeated(),
               P::Option("--cause", "ID", "The message that those sent come of"),
               P::Option("--timeout", "D", "How long to wait for room, such as 30s or 5m"),
           }},
      Step);
}

}  // namespace bulkhead::cli
