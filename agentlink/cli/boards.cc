// The commands `board get`, `set`, `delete`, `list` and `watch`.

#include <limits>

#include "agentlink/cli/content.h"
#include "agentlink/cli/message_output.h"
#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;
using P = Parameter;
using wire::BoardEntry;

Result<void> PrintValue(const Arguments& arguments, const BoardEntry& entry) {
  return arguments.Has("--json") ? PrintLine(ToJson(entry)) : PrintBody(entry.value);
}

// Prints exactly one line, whatever the key and the value hold.
Result<void> PrintRow(const Arguments& arguments, const BoardEntry& entry) {
  if (arguments.Has("--json")) return PrintLine(ToJson(entry));
  if (entry.deleted.value_or(false)) return PrintLine(Printable(entry.key));
  std::string value = BodyText(entry.value);
  if (value.ends_with('\n')) value.pop_back();
  return PrintLine(Printable(entry.key) + "\t" + Printable(value));
}

Result<int> GetEntry(const CommandCaller& caller, const Arguments& arguments) {
  const wire::BoardGet get{arguments.Text("BOARD"), arguments.Text("KEY")};
  BH_TRY(PrepareInto(arguments));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const wire::BoardGet::Answer answer, channel->Call(get));
  if (!answer.entry || answer.entry->deleted.value_or(false)) {
    return Fail(Code::kNotFound, "{0} has no key \"{1}\"; `{2} {0}` shows those it has", get.board,
                Excerpt(get.key), caller.Spell("board list", arguments));
  }
  BH_TRY(SaveOrList(*channel, arguments, answer.entry->artifacts));
  return ZeroOrError(PrintValue(arguments, *answer.entry));
}

Result<int> Write(const CommandCaller& caller, const Arguments& arguments, wire::BoardSet set) {
  set.board = arguments.Text("BOARD");
  set.key = arguments.Text("KEY");
  BH_ASSIGN(set.if_version, arguments.FindNumber("--if-version"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(set.artifacts, StoreAttachments(*channel, arguments));
  BH_ASSIGN(const agentlink::Answered answered, channel->Finish(channel->Start(set)));
  if (answered.failure && answered.failure->current) {
    const BoardEntry& current = *answered.failure->current;
    BH_TRY(PrintValue(arguments, current));
    return Fail(Code::kConflict,
                "\"{0}\" on {1} is at version {2}, written by {3}; start from its value, on "
                "stdout, and try again with --if-version {2}",
                Excerpt(set.key), set.board, current.version, current.by);
  }
  BH_ASSIGN(const auto answer, answered.As<wire::BoardSet::Answer>());
  if (arguments.Has("--json")) {
    BH_TRY(PrintLine(ToJson(answer)));
  } else if (!set.deleted) {
    BH_TRY(PrintLine(std::to_string(answer.version)));
  }
  return 0;
}

Result<int> Set(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(wire::Body value, ReadBody(arguments, "VALUE"));
  return Write(caller, arguments, {.value = std::move(value)});
}

Result<int> Delete(const CommandCaller& caller, const Arguments& arguments) {
  return Write(caller, arguments, {.deleted = true});
}

// `began` is the board's revision when the listing began, which ForEachEntry also returns.
using Visit = std::function<Result<void>(const BoardEntry& entry, uint64_t began)>;
Result<uint64_t> ForEachEntry(Channel& channel, wire::BoardList list, const Visit& visit) {
  std::optional<uint64_t> began;
  while (true) {
    BH_ASSIGN(const wire::BoardList::Answer page, channel.Call(list));
    began = began.value_or(page.revision);
    for (const BoardEntry& entry : page.entries) BH_TRY(visit(entry, *began));
    if (!page.more || page.entries.empty()) return *began;
    list.after = page.entries.back().key;
  }
}

Result<int> List(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_TRY(ForEachEntry(
      *channel, {.board = arguments.Text("BOARD"), .prefix = arguments.Find("PREFIX")},
      [&](const BoardEntry& entry, uint64_t /*began*/) { return PrintRow(arguments, entry); }));
  return 0;
}

// Visits what is there now, and gives the revision to watch from.
Result<uint64_t> ForEachWatched(Channel& channel, const wire::BoardWatch& watch,
                                const Visit& visit) {
  if (!watch.key) return ForEachEntry(channel, {.board = watch.board}, visit);
  BH_ASSIGN(const auto answer, channel.Call(wire::BoardGet{watch.board, *watch.key}));
  if (answer.entry) BH_TRY(visit(*answer.entry, answer.revision));
  return answer.revision;
}

Result<int> Watch(const CommandCaller& caller, const Arguments& arguments) {
  wire::BoardWatch watch{.board = arguments.Text("BOARD"), .key = arguments.Find("KEY")};
  BH_ASSIGN(watch.after, arguments.FindNumber("--after"));
  BH_ASSIGN(const std::optional<uint64_t> count, arguments.FindNumber("--count"));
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  const agentlink::Deadline deadline = agentlink::DeadlineAfter(timeout);
  uint64_t wanted = count.value_or(std::numeric_limits<uint64_t>::max());
  const Visit print = [&](const BoardEntry& entry, uint64_t up_to) -> Result<void> {
    // A write during the listing is left for the watch, so that it is printed once and in order.
    if (wanted == 0 || entry.revision > up_to) return {};
    --wanted;
    return PrintRow(arguments, entry);
  };

  BH_ASSIGN(const auto channel, caller.connect(arguments));
  if (!watch.after) {
    BH_ASSIGN(watch.after, ForEachWatched(*channel, watch, print));
  }
  // The last call is made with no time left, which ends a watch of a board that is never still.
  while (wanted > 0 && watch.timeout_ms != Duration::zero()) {
    watch.timeout_ms = agentlink::TimeLeft(deadline);
    const Result<wire::BoardWatch::Answer> changes = channel->Call(watch);
    if (!changes && changes.error().code == Code::kTimeout) break;
    if (!changes) return changes.error();
    for (const BoardEntry& entry : changes->entries) BH_TRY(print(entry, changes->revision));
    watch.after = changes->revision;
  }
  if (wanted == 0) return 0;
  return Fail(Code::kTimeout, "the time is up; go on from here with --after {}", *watch.after);
}

Parameter Board() { return P::Positional("BOARD", "A board of the topology"); }
Parameter Key() { return P::Positional("KEY", "Any text"); }
Parameter IfVersion() {
  return P::Option("--if-version", "N", "Only if the key is at this version; 0: only if it is new");
}
Parameter JsonEntries() {
  return P::Flag("--json", "Print one object a line, with its version, revision and writer");
}

Command SetCommand() {
  return {.name = "board set",
          .summary = "Write a key, and print its new version",
          .details = "On a conflict it prints the current value, names its version, and exits 1.",
          .example = "plan owner coder.1 --if-version 0",
          .parameters = WithAttach(
              {Board(), Key(),
               P::Positional("VALUE", "The text; - reads stdin, and none is empty").Optional(),
               IfVersion(), P::Flag("--json", "Print the version, or the conflicting entry")})};
}

Command WatchCommand() {
  return {.name = "board watch",
          .summary = "Print the current values, and then every change",
          .details =
              "Lines are as in `board list`; a deleted key comes alone, with no tab. No change is "
              "missed. A timeout exits 4.",
          .example = "plan verdict --count 1 --timeout 10m",
          .parameters = {
              Board(),
              P::Positional("KEY", "Only this key").Optional(),
              P::Option("--after", "REVISION", "Print only the changes after this revision"),
              P::Option("--count", "N", "Stop after this many lines"),
              P::Option("--timeout", "D", "Stop after this long, such as 30s or 5m"),
              JsonEntries(),
          }};
}

}  // namespace

std::vector<Command> BoardCommands(const CommandCaller& caller) {
  return {
      caller.Define(
          {.name = "board get",
           .summary = "Print a key's value",
           .details = "It exits 1 if there is no such key.",
           .example = "plan owner --json",
           .parameters = {Board(), Key(), P::Option("--into", "DIR", "Save its attachments there"),
                          UnsafeSymlinksParameter(),
                          P::Flag("--json", "Also print its version and writer")}},
          GetEntry),
      caller.Define(SetCommand(), Set),
      caller.Define(
          {.name = "board delete",
           .summary = "Delete a key",
           .example = "plan owner --if-version 3",
           .parameters = {Board(), Key(), IfVersion(),
                          P::Flag("--json", "Print the version, or the conflicting entry")}},
          Delete),
      caller.Define(
          {.name = "board list",
           .summary = "Print a board's keys and values",
           .details = "Each line is a key, a tab, and its value with control characters spelt out.",
           .example = "plan task/",
           .parameters = {Board(), P::Positional("PREFIX", "Only keys that start so").Optional(),
                          JsonEntries()}},
          List),
      caller.Define(WatchCommand(), Watch),
  };
}

}  // namespace bulkhead::cli
