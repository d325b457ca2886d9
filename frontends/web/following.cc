// Events, output and streamed answers, a page at a time from a cursor. The broker has them on disk,
// so a reader that falls behind costs no memory.

#include "frontends/web/relaying.h"

namespace bulkhead::web {
namespace {

struct ResultPage {
  PackedFields fields;
  bool last = false;
};

// `turn` makes a page of an answer, and moves the call's cursor past it.
template <class Op>
using TurnPage = Result<ResultPage> (*)(const WebCaller&, const Answered&, Op&);

template <class Op>
void ReadPages(const OperationCall& call, Op op, bool follow, TurnPage<Op> turn) {
  RelayWith(call, op, [call, op, follow, turn](const Answered& answered) mutable -> Result<void> {
    BH_ASSIGN(ResultPage page, turn(call.caller, answered, op));
    OperationResult outcome{std::move(page.fields)};
    if (follow && call.repeats) outcome.more = !page.last && call.repeats();
    const bool more = outcome.more.value_or(false);
    BH_TRY(Deliver(call, std::move(outcome)));
    if (more) ReadPages(call, op, follow, turn);
    return {};
  });
}

Result<ResultPage> TurnEvents(const WebCaller& caller, const Answered& answered,
                              control::Events& events) {
  BH_ASSIGN(const auto page, answered.As<control::Events::Answer>());
  events.cursor = page.cursor;
  BH_ASSIGN(PackedFields fields, caller.FieldsOf(answered));
  return ResultPage{std::move(fields), page.stopped};
}

Result<ResultPage> TurnLogs(const WebCaller& /*caller*/, const Answered& answered,
                            control::Logs& logs) {
  BH_ASSIGN(const auto read, answered.As<control::Logs::Answer>());
  logs.cursor = read.cursor;
  std::vector<PackedFields> output;
  for (const control::Output& piece : read.output) {
    PackedFields& fields = output.emplace_back(PackedFields::Of(piece));
    fields.TakePacked("data");
    fields.Add("data", wire::Body::Of(piece.data.data));  // As text, if it is UTF-8.
  }
  return ResultPage{
      PackedFields().Add("output", output).Add("cursor", read.cursor).Add("stopped", read.stopped),
      read.stopped};
}

ResultPage PageOfStream(const wire::Follow::Answer& read) {
  std::string data;
  for (const wire::Bytes& piece : read.pieces) data += piece.data;
  return {PackedFields::Of(ReadStream::Answer{wire::Body::Of(data), read.next, read.ended}),
          read.ended};
}

Result<ResultPage> TurnStream(const WebCaller& /*caller*/, const Answered& answered,
                              wire::Follow& follow) {
  BH_ASSIGN(const auto read, answered.As<wire::Follow::Answer>());
  follow.after = read.next;
  return PageOfStream(read);
}

}  // namespace

Result<void> Handle(const OperationCall& call, const control::Events& events) {
  ReadPages(call, events, events.follow.value_or(false), TurnEvents);
  return {};
}

Result<void> Handle(const OperationCall& call, control::Logs logs) {
  if (const std::optional<TokenScope>& scope = call.caller.scope()) {
    if (logs.message || logs.among) BH_TRY(call.caller.NeedAdministrator());
    if (logs.agent) BH_TRY(call.caller.NeedToSee(*logs.agent));
    logs.among = scope->see;
  }
  ReadPages(call, logs, logs.follow.value_or(false), TurnLogs);
  return {};
}

Result<void> Handle(const OperationCall& call, const ReadStream& stream) {
  wire::Follow op{.message = stream.message, .after = stream.cursor, .notices = stream.notices};
  if (stream.follow) {
    ReadPages(call, op, true, TurnStream);
    return {};
  }
  op.timeout_ms = Duration();
  Result<wire::Follow::Answer> read = call.caller.Call(op);
  if (!read && read.error().code == Code::kTimeout) read = wire::Follow::Answer{.next = op.after};
  BH_TRY(read);
  return Deliver(call, {PageOfStream(*read).fields});
}

}  // namespace bulkhead::web
