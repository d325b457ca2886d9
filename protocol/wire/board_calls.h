#pragma once

// An agent's operations on boards and their locks.

#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/messages.h"
#include "protocol/wire/operation.h"

namespace bulkhead::wire {

// Writes a key. If that is not at `if_version`, it fails with kConflict and any Failure::current.
struct BoardSet {
  static constexpr Operation kOp{"board_set", CalledBy::kAgents};
  struct Answer {
    uint64_t version = 0;

    BH_FIELDS(version)
  };

  std::string board;
  std::string key;
  Body value;
  std::vector<Attachment> artifacts;
  std::optional<uint64_t> if_version;  // 0: only if the key does not exist.
  std::optional<bool> deleted;         // Deletes the key.

  BH_FIELDS(board, key, value, artifacts, if_version, deleted)
};

struct BoardGet {
  static constexpr Operation kOp{"board_get", CalledBy::kAgents};
  struct Answer {
    std::optional<BoardEntry> entry;
    uint64_t revision = 0;  // The board's, to watch from.

    BH_FIELDS(entry, revision)
  };

  std::string board;
  std::string key;

  BH_FIELDS(board, key)
};

struct BoardList {
  static constexpr Operation kOp{.name = "board_list",
                                 .callers = CalledBy::kAgents,
                                 .tokens = TokensWith(Grant::kTrace),
                                 .summary = "A page of a board's keys and values",
                                 .route = {HttpMethod::kGet, "boards/{board}", "By key."}};
  struct Answer {
    std::vector<BoardEntry> entries;  // By key.
    uint64_t revision = 0;
    bool more = false;  // Call again, with the last key as `after`.

    BH_FIELDS(entries, revision, more)
  };

  std::string board;
  std::optional<std::string> prefix;
  std::optional<std::string> after;

  BH_FIELDS(board, prefix, after)
  static RecordNotes Notes() { return {.fields = {{.key = "board", .pattern = kNamePattern}}}; }
};

// Answers with the writes after revision `after` (by default, the present one), once there is one.
struct BoardWatch {
  static constexpr Operation kOp{"board_watch", CalledBy::kAgents};
  struct Answer {
    std::vector<BoardEntry> entries;  // May be empty, when many writes were to other keys.
    uint64_t revision = 0;            // The `after` of the next call.

    BH_FIELDS(entries, revision)
  };

  std::string board;
  std::optional<std::string> key;
  std::optional<uint64_t> after;
  std::optional<Duration> timeout_ms;

  BH_FIELDS(board, key, after, timeout_ms)
};

// Answers once the client has the lock, which it keeps until it unlocks or ends.
struct Lock {
  static constexpr Operation kOp{"lock", CalledBy::kAgents};
  using Answer = Empty;

  std::string board;
  std::string key;
  std::optional<Duration> timeout_ms;
  std::optional<MessageId> cause;  // As in Wait.

  BH_FIELDS(board, key, timeout_ms, cause)
};

struct Unlock {
  static constexpr Operation kOp{"unlock", CalledBy::kAgents};
  using Answer = Empty;

  std::string board;
  std::string key;

  BH_FIELDS(board, key)
};

}  // namespace bulkhead::wire
