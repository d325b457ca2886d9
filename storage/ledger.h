#pragma once

// One session's stored state: its rows, which are keys with values, and its journal of events.

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/fields.h"
#include "storage/view.h"

namespace bulkhead::storage {

// Thrown when the store cannot be read, or holds something impossible. Whoever owns the ledger
// catches it and throws the ledger away, so code in between has no half-done state to undo.
struct Fault {
  Error error;
};

[[noreturn]] void ThrowDamaged(std::string_view what);

// Stores a step of the session at the price of one key.
//
// A step's events and its changes to rows go into one journal record. The changed rows stay in
// memory until a checkpoint stores them under keys of their own, so a row that comes and goes in
// between, as most do, is never stored by itself. Opening replays the records since the checkpoint.
// A checkpoint is spread over many steps, so some stored rows may be newer than the last complete
// checkpoint; the replay sets each of those again. Even in memory, changes are sorted into rows
// only once a read or a checkpoint needs them.
//
// Row keys start with a lower-case letter. Every method that reads may throw Fault.
class Ledger {
 public:
  struct Options {
    uint64_t journal_limit = 0;  // In bytes; the oldest quarter goes when it is reached.
    uint64_t checkpoint_changes = 4096;
  };
  struct Row {
    std::string key;
    std::string value;
  };

  Ledger(const View& view, uint64_t session, Options options);

  // Returns the prefix of every key that a session stores.
  static std::string PrefixOf(uint64_t session);
  // Adds to `batch` the removal of all that a session stored.
  static void EraseSession(uint64_t session, Batch& batch);

  std::optional<std::string> Get(std::string_view key) const;
  // Visits the rows that start with `prefix`, from the key `from` on. `visit` may change nothing.
  void Scan(const std::string& prefix, const std::string& from, const View::Visitor& visit) const;
  std::vector<Row> Rows(const std::string& prefix) const;

  void Put(std::string_view key, std::string_view value);
  // A Put of a key that does not exist, which is cheaper to erase again.
  void Insert(std::string_view key, std::string_view value);
  void Erase(std::string_view key);
  void EraseAll(const std::string& prefix);

  // Returns the key for a row that is dropped together with the journal's present generation.
  // GetExpiring reads such a row by its plain key.
  std::string Expiring(std::string_view key) const;
  std::optional<std::string> GetExpiring(std::string_view key) const;

  void Record(std::string_view event);
  // Records an event that is also the value of a new row, in one copy.
  void RecordAs(std::string_view key, std::string_view event);

  // Ends the step. The batch, which is empty if nothing changed, must be written before the ledger
  // is used again.
  Batch Take(bool checkpoint = false);

  // Records are numbered from 1. Those before first_record() are no longer kept.
  uint64_t first_record() const { return head_.generations.front(); }
  uint64_t last_record() const { return last_record_; }
  // Visits each event of the records after `after`, until a record in which `visit` returned
  // false. Returns the last record visited.
  uint64_t ReadEvents(uint64_t after, const std::function<bool(std::string_view)>& visit) const;

 private:
  enum class Kind : uint8_t { kPut, kInsert, kErase, kEvent, kEventRow };
  struct Changed {
    std::optional<std::string> value;
    bool may_be_stored = true;
    uint64_t sweep = 0;  // The number of the latest sweep when the row first changed.
  };
  using Changes = std::map<std::string, Changed, std::less<>>;
  // A checkpoint under way, which stores the rows that had changed when it began.
  struct Sweep {
    uint64_t record = 0;
    uint64_t bytes = 0;  // The size of the journal since the previous sweep began.
    std::string next;    // The key at which the sweep goes on.
  };
  // What is stored with each checkpoint. The journal and the expiring rows are dropped a generation
  // at a time.
  struct Head {
    uint64_t checkpoint = 0;  // The last record whose changes are in the stored rows.
    uint32_t first_generation = 0;
    std::vector<uint64_t> generations;  // The first record of each generation.
    uint64_t generation_bytes = 0;      // The size of the newest generation.

    BH_FIELDS(checkpoint, first_generation, generations, generation_bytes)
  };

  template <class Visit>
  static void ReadRecord(std::string_view record, const Visit& visit);
  void Log(Kind kind, std::string_view key, std::string_view value);
  void Change(Kind kind, std::string_view key, std::string_view value) const;
  void CatchUp() const;
  void BeginSweep();
  void ContinueSweep(uint64_t rows, Batch& batch);
  void EndSweep(Batch& batch);
  std::string RecordKey(uint64_t record) const;
  uint32_t generation() const { return head_.first_generation + head_.generations.size() - 1; }

  const View& view_;
  std::string prefix_;
  Options options_;
  Head head_;
  uint64_t last_record_ = 0;
  // The journal's tail: the present step, and any earlier changes that are not yet in `changed_`.
  std::string log_;
  size_t step_ = 0;             // Where in `log_` the present step begins.
  mutable size_t applied_ = 0;  // The changes before this offset of `log_` are in `changed_`.
  // A bit for the first byte of each key that has a change after `applied_`.
  mutable std::bitset<256> unapplied_tables_;
  mutable std::map<char, Changes> changed_;  // By the keys' first byte.
  std::optional<Sweep> sweep_;
  uint64_t sweeps_ = 0;
  uint64_t changes_in_step_ = 0;
  uint64_t changes_since_checkpoint_ = 0;
  uint64_t bytes_since_checkpoint_ = 0;
};

}  // namespace bulkhead::storage
