#pragma once

// A session's boards: keys and values with versions, and the list of their changes.

#include "broker/core/grants.h"

namespace bulkhead::core {

class Boards {
 public:
  Boards(Context& context, Grants& grants) : context_(context), grants_(grants) {}

  // Returns the entry that the write would make, or the reason that it may not.
  std::variant<BoardWritten, wire::Failure> Prepare(const std::string& caller,
                                                    const wire::BoardSet& write);
  void Commit(BoardWritten entry);

  TryResult Get(const Call& call, const wire::BoardGet& get);
  TryResult List(const Call& call, const wire::BoardList& list);
  TryResult Watch(const Call& call, wire::BoardWatch& watch);

 private:
  struct Board {
    uint64_t revision = 0;
    uint64_t keys = 0;
    uint64_t bytes = 0;

    BH_FIELDS(revision, keys, bytes)
  };

  Board Find(std::string_view board) const;
  // A deleted key is found too, since its version goes on counting.
  std::optional<wire::BoardEntry> FindEntry(std::string_view board, std::string_view key) const;
  Result<BoardWritten> Draft(const std::string& caller, const wire::BoardSet& write) const;

  Context& context_;
  Grants& grants_;
};

// Checks the key of a board entry, a lock or a send.
Result<void> CheckKey(std::string_view key);

}  // namespace bulkhead::core
