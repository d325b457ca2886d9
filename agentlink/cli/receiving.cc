// The commands `recv`, `reply`, `ack` and `nack`.

#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/units.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using P = Parameter;

Result<void> Deliver(agentlink::Channel& channel, const Arguments& arguments,
                     const wire::Message& message) {
  BH_TRY(SaveOrList(channel, arguments, message.artifacts));
  if (arguments.Has("--json")) return PrintLine(ToJson(message));
  BH_TRY(PrintBody(message.body));
  if (message.reply_to && message.error) {
    Note(Format("{} to {} failed: {}", message.reply_to->ToString(), message.from, *message.error));
  }
  return {};
}

Result<int> Recv(const CommandCaller& caller, const Arguments& arguments) {
  wire::Recv recv{.from = arguments.Find("--from")};
  BH_ASSIGN(recv.timeout_ms, arguments.FindDuration("--timeout"));
  BH_TRY(PrepareInto(arguments));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const wire::Recv::Answer answer, channel->Call(recv));
  if (answer.messages.empty()) {
    return Fail(Code::kTimeout, "no message came within {}",
                FormatDuration(recv.timeout_ms.value_or(Duration())));
  }
  const wire::Message& message = answer.messages.front();
  if (message.lease_ms) channel->Repeat(wire::Renew{message.id}, *message.lease_ms / 3);
  // This process holds the message until all of it is written, so that it comes back if the process
  // is killed.
  BH_TRY(Deliver(*channel, arguments, message));
  if (!message.request && !arguments.Has("--hold")) {
    return ZeroOrError(channel->Call(wire::Ack{{message.id}}));
  }
  // Whoever reads the output may have settled it already.
  const Result<wire::Empty> held = channel->Call(wire::Hold{message.id});
  if (!held && held.error().code != Code::kNotHeld) return held.error();
  if (!arguments.Has("--json")) {
    Note(Format("{0} from {1} is held until you run `{2} {0}{3}`", message.id.ToString(),
                message.from, caller.Spell(message.request ? "reply" : "ack", arguments),
                message.request ? " BODY" : ""));
  }
  return 0;
}

Result<int> Reply(const CommandCaller& caller, const Arguments& arguments) {
  wire::Respond reply{.error = arguments.Find("--error")};
  BH_ASSIGN(reply.message, RequiredId(arguments, "ID"));
  BH_ASSIGN(reply.body, ReadBody(arguments, "BODY"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(reply.artifacts, StoreAttachments(*channel, arguments));
  return ZeroOrError(channel->Call(reply));
}

Result<int> Ack(const CommandCaller& caller, const Arguments& arguments) {
  wire::Ack ack;
  BH_ASSIGN(ack.messages, ListedIds(arguments, "ID"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  return ZeroOrError(channel->Call(ack));
}

Result<int> Nack(const CommandCaller& caller, const Arguments& arguments) {
  wire::Nack nack{.error = arguments.Find("--error")};
  BH_ASSIGN(nack.message, RequiredId(arguments, "ID"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  return ZeroOrError(channel->Call(nack));
}

Command RecvCommand() {
  return {.name = "recv",
          .summary = "Print the next message, and acknowledge it",
          .details =
              "A request stays held until you reply to it, and its id is told on stderr. Nothing "
              "is acknowledged until all of it has been written. A timeout exits 4.",
          .example = "--json --into inbox --timeout 5m",
          .parameters = {
              P::Option("--from", "SOURCE", "Only from this sender, queue or topic"),
              P::Option("--timeout", "D", "How long to wait, such as 30s; 0 does not wait"),
              P::Option("--into", "DIR", "Save its attachments there"),
              UnsafeSymlinksParameter(),
              P::Flag("--json", "Print id, from, to, body, attempt and artifacts"),
              P::Flag("--hold", "Keep it held until `ack` or `nack`"),
          }};
}

}  // namespace

std::vector<Command> ReceivingCommands(const CommandCaller& caller) {
  return {
      caller.Define(RecvCommand(), Recv),
      caller.Define(
          {.name = "reply",
           .summary = "Answer a held request",
           .example = "m1-7 'all tests pass' --attach report.md",
           .parameters = WithAttach(
               {P::Positional("ID", "The request"),
                P::Positional("BODY", "The text; - reads stdin, and none is empty").Optional(),
                P::Option("--error", "TEXT", "Say that the work failed, and why")})},
          Reply),
      caller.Define({.name = "ack",
                     .summary = "Mark held messages as done",
                     .example = "m1-7",
                     .parameters = {P::Positional("ID", "What `recv --hold` got").Repeated()}},
                    Ack),
      caller.Define(
          {.name = "nack",
           .summary = "Give a held message back, to be tried again",
           .details = "It comes again after a back-off, or past its attempts is a dead letter.",
           .example = "m1-7 --error 'the model is overloaded'",
           .parameters = {P::Positional("ID", "A held message"),
                          P::Option("--error", "TEXT", "Why this attempt failed")}},
          Nack),
  };
}

}  // namespace bulkhead::cli
