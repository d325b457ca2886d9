// Events, output and streamed answers, a page at a time from a cursor. The broker has them on disk,
// so a reader that falls behind costs no memory.

#include "frontends/web/relaying.h"
#include "protocol/control/calls.h"

namespace bulkhead::web {
namespace {

struct Page {
  PackedFields fields;
  bool last = false;
};

// `turn` makes a page of an answer, and moves the call's cursor past it.
template <class Op>
using Turn = Result<Page> (*)(const WebCaller&, const Answered&, Op&);

template <class Op>
void ReadPages(const OperationCall& call, Op op, bool follow, Turn<Op> turn) {
  RelayWith(call, op, [call, op, follow, turn](const Answered& answered) mutable -> Result<void> {
    BH_ASSIGN(Page page, turn(call.caller, answered, op));
    OperationResult outcome{std::move(page.fields)};
    if (follow && call.repeats) outcome.more = !page.last && call.repeats();
    const bool more = outcome.more.value_or(false);
    BH_TRY(Deliver(call, std::move(outcome)));
    if (more) ReadPages(call, op, follow, turn);
    return {};
  });
}

Result<Page> TurnEvents(const WebCaller& caller, const Answered& answered,
                        control::Events& events) {
  BH_ASSIGN(const auto page, answered.As<control::Events::Answer>());
  events.cursor = page.cursor;
  BH_ASSIGN(PackedFields fields, caller.FieldsOf(answered));
  return Page{std::move(fields), page.stopped};
}

Result<Page> TurnLogs(const WebCaller& /*caller*/, const Answered& answered, control::Logs& logs) {
  BH_ASSIGN(const auto read, answered.As<control::Logs::Answer>());
  logs.cursor = read.cursor;
  std::vector<wire::Body> output;
  for (const control::Output& piece : read.output) {
    PackedFields fields = PackedFields::Of(piece);
    fields.TakePacked("data");
    fields.Add("data", wire::Body::Of(piece.data.data));
    output.push_back(wire::Body::Packed(fields.Packed()));
  }
  Page page{.last = read.stopped};
  page.fields.Add("output", output);
  page.fields.Add("cursor", read.cursor);
  page.fields.Add("stopped", read.stopped);
  return page;
}

Page PageOfStream(const wire::Follow::Answer& read) {
  std::string data;
  for (const wire::Bytes& piece : read.pieces) data += piece.data;
  Page page{.last = read.ended};
  page.fields.Add("data", wire::Body::Of(data));
  page.fields.Add("cursor", read.next);
  page.fields.Add("ended", read.ended);
  return page;
}

Result<Page> TurnStream(const WebCaller& /*caller*/, const Answered& answered,
                        wire::Follow& follow) {
  BH_ASSIGN(const auto read, answered.As<wire::Follow::Answer>());
  follow.after = read.next;
  return PageOfStream(read);
}

}  // namespace

Result<void> FollowEvents(const OperationCall& call, PackedFields fields) {
  BH_TRY(call.caller.Need(Grant::kTrace));
  BH_ASSIGN(const auto events, fields.As<control::Events>());
  ReadPages(call, events, events.follow.value_or(false), TurnEvents);
  return {};
}

Result<void> FollowLogs(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(auto logs, fields.As<control::Logs>());
  if (const std::optional<TokenScope>& scope = call.caller.scope()) {
    if (logs.message || logs.among) BH_TRY(call.caller.NeedAdministrator());
    if (logs.agent) BH_TRY(call.caller.NeedToSee(*logs.agent));
    logs.among = scope->see;
  }
  ReadPages(call, logs, logs.follow.value_or(false), TurnLogs);
  return {};
}

Result<void> FollowStream(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const wire::MessageId id, TakeMessage(call.caller, fields));
  BH_ASSIGN(const auto cursor, fields.Take<uint64_t>("cursor"));
  BH_ASSIGN(const auto follow, fields.Take<bool>("follow"));
  BH_ASSIGN(const auto notices, fields.Take<bool>("notices"));
  BH_TRY(fields.As<wire::Empty>());
  wire::Follow op{.message = id, .after = cursor.value_or(0), .notices = notices};
  if (follow.value_or(false)) {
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
