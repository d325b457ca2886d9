#include "broker/core/boards.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {
namespace {

constexpr size_t kLongestKey = 1024;
constexpr size_t kMostRowsRead = 1000;

bool Exists(const std::optional<wire::BoardEntry>& entry) { return entry && !entry->deleted; }

uint64_t SizeOf(const wire::BoardEntry& entry) { return entry.key.size() + entry.value.size(); }

}  // namespace

Result<void> CheckKey(std::string_view key) {
  if (!key.empty() && key.size() <= kLongestKey && key.find('\0') == std::string_view::npos) {
    return {};
  }
  return Fail(Code::kInvalid, "a key has 1 to {} bytes, none of them zero", kLongestKey);
}

Boards::Board Boards::Find(std::string_view board) const {
  return DecodeIfAny<Board>(context_.ledger.Get(Key(Table::kBoard, board))).value_or(Board{});
}

std::optional<wire::BoardEntry> Boards::FindEntry(std::string_view board,
                                                  std::string_view key) const {
  return DecodeIfAny<wire::BoardEntry>(context_.ledger.Get(Key(Table::kBoardEntry, board, key)));
}

Result<BoardWritten> Boards::Draft(const std::string& caller, const wire::BoardSet& write) const {
  BH_ASSIGN(const Route route, context_.policy.RouteBoardWrite(caller, write.board));
  BH_TRY(CheckKey(write.key));
  BoardWritten entry{{.key = write.key, .by = caller}, write.board};
  if (write.deleted.value_or(false)) {
    entry.deleted = true;
    return entry;
  }
  BH_ASSIGN(entry.artifacts,
            grants_.Admit(caller, write.value, write.artifacts,
                          {route.link->artifacts, route.link->max_size}, caller, write.board));
  entry.value = write.value;
  return entry;
}

std::variant<BoardWritten, wire::Failure> Boards::Prepare(const std::string& caller,
                                                          const wire::BoardSet& write) {
  Result<BoardWritten> entry = Draft(caller, write);
  if (!entry) return wire::Failure::Of(entry.error());
  std::optional<wire::BoardEntry> current = FindEntry(write.board, write.key);
  const uint64_t version = Exists(current) ? current->version : 0;
  if (write.if_version && *write.if_version != version) {
    auto failure = wire::Failure::Of(
        Fail(Code::kConflict, "{} on {} is at version {}, not {}; read it and try again",
             Excerpt(write.key), write.board, version, *write.if_version));
    if (Exists(current)) {
      grants_.Give(caller, current->artifacts);
      failure.current = std::move(current);
    }
    return failure;
  }
  const Board board = Find(write.board);
  const uint64_t replaced = Exists(current) ? SizeOf(*current) : 0;
  const Limits& limits = context_.limits;
  if (!entry->deleted && ((!Exists(current) && board.keys >= limits.mailbox_messages) ||
                          board.bytes - replaced + SizeOf(*entry) > limits.mailbox_size)) {
    return wire::Failure::Of(Fail(
        Code::kTooLarge,
        "a board holds {} keys and {} (limits.mailbox_messages, limits.mailbox_size); delete some",
        limits.mailbox_messages, FormatSize(limits.mailbox_size)));
  }
  entry->version = (current ? current->version : 0) + 1;
  return std::move(*entry);
}

void Boards::Commit(BoardWritten entry) {
  Board board = Find(entry.board);
  if (const auto old = FindEntry(entry.board, entry.key); Exists(old)) {
    --board.keys;
    board.bytes -= SizeOf(*old);
  }
  if (!entry.deleted) {
    ++board.keys;
    board.bytes += SizeOf(entry);
  }
  entry.revision = ++board.revision;
  storage::Ledger& ledger = context_.ledger;
  ledger.Put(Key(Table::kBoard, entry.board), wire::Encode(board));
  ledger.Put(Key(Table::kBoardEntry, entry.board, entry.key), wire::Encode(entry));
  ledger.RecordAs(ledger.Expiring(Key(Table::kBoardChange, entry.board, entry.revision)),
                  context_.EncodeEvent(entry, BoardWritten::kEvent));
  context_.Raise(SignalKind::kBoard, entry.board);
}

TryResult Boards::Get(const Call& call, const wire::BoardGet& get) {
  BH_TRY(context_.policy.CheckBoardRead(call.caller, get.board));
  BH_TRY(CheckKey(get.key));
  wire::BoardGet::Answer answer{.revision = Find(get.board).revision};
  if (auto entry = FindEntry(get.board, get.key); Exists(entry)) {
    grants_.Give(call.caller, entry->artifacts);
    answer.entry = std::move(entry);
  }
  return TryResult::Of(call, answer);
}

TryResult Boards::List(const Call& call, const wire::BoardList& list) {
  BH_TRY(context_.policy.CheckBoardRead(call.caller, list.board));
  wire::BoardList::Answer answer{.revision = Find(list.board).revision};
  const std::string prefix = Key(Table::kBoardEntry, list.board) + list.prefix.value_or("");
  const std::string after =
      list.after ? Key(Table::kBoardEntry, list.board, *list.after) + '\0' : "";
  size_t bytes = 0;
  context_.ledger.Scan(
      prefix, std::max(prefix, after), [&](std::string_view, std::string_view row) {
        auto entry = DecodeRow<wire::BoardEntry>(row);
        if (entry.deleted) return true;
        answer.more = bytes >= kAnswerBytes || answer.entries.size() >= kMostRowsRead;
        if (!answer.more) answer.entries.push_back(std::move(entry));
        bytes += row.size();
        return !answer.more;
      });
  for (const wire::BoardEntry& entry : answer.entries) grants_.Give(call.caller, entry.artifacts);
  return TryResult::Of(call, answer);
}

TryResult Boards::Watch(const Call& call, wire::BoardWatch& watch) {
  BH_TRY(context_.policy.CheckBoardRead(call.caller, watch.board));
  const uint64_t latest = Find(watch.board).revision;
  wire::BoardWatch::Answer answer{.revision = watch.after.value_or(latest)};
  if (answer.revision > latest) {
    return Fail(Code::kInvalid, "{} is at revision {}; watch from that or an earlier one",
                watch.board, latest);
  }
  size_t bytes = 0;
  for (size_t read = 0; answer.revision < latest && bytes < kAnswerBytes && read < kMostRowsRead;
       ++read) {
    const auto row =
        context_.ledger.GetExpiring(Key(Table::kBoardChange, watch.board, ++answer.revision));
    if (!row) {
      return Fail(Code::kNotFound,
                  "revision {} of {} is no longer kept (limits.journal); list the board, and watch "
                  "from the revision that gives",
                  answer.revision, watch.board);
    }
    bytes += row->size();
    auto entry = DecodeRow<wire::BoardEntry>(*row);
    if (watch.key && entry.key != *watch.key) continue;
    grants_.Give(call.caller, entry.artifacts);
    answer.entries.push_back(std::move(entry));
  }
  if (!answer.entries.empty() || answer.revision < latest) return TryResult::Of(call, answer);
  if (call.expired) {
    return Fail(Code::kTimeout, "nothing was written in time; {} is at revision {}", watch.board,
                latest);
  }
  watch.after = latest;
  return TryResult::Await({SignalOf(SignalKind::kBoard, watch.board)});
}

}  // namespace bulkhead::core
