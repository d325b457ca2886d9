#include "storage/ledger.h"

#include <algorithm>

#include "base/format.h"
#include "base/units.h"
#include "protocol/wire/codec.h"
#include "storage/keys.h"

namespace bulkhead::storage {
namespace {

constexpr char kJournal = 'J';
constexpr char kHead = 'M';
constexpr char kExpiring = 'X';
constexpr size_t kGenerations = 4;
// Bounds the memory of the changed rows, and the time to replay them.
constexpr uint64_t kCheckpointBytes = 4 * kMiB;
// How many rows a checkpoint stores for each change in a step. It is more than one, so that the
// checkpoint outruns the changes.
constexpr uint64_t kRowsPerChange = 2;
// How much of the log may wait to be sorted into rows: little enough to stay in the CPU's cache.
constexpr size_t kMostUnapplied = 32 * kKiB;

std::string ExpiringKey(uint32_t generation, std::string_view key) {
  std::string full(1, kExpiring);
  AppendNumber(full, generation, 4);
  return full.append(key);
}

template <class T>
Result<T> OrThrow(Result<T> result) {
  if (!result) throw Fault{result.error()};
  return result;
}

}  // namespace

void ThrowDamaged(std::string_view what) {
  throw Fault{Fail(Code::kStorage, "the store is damaged: {}; nothing was deleted", what)};
}

template <class Visit>
void Ledger::ReadRecord(std::string_view record, const Visit& visit) {
  for (wire::Reader reader(record); !reader.rest().empty();) {
    const std::optional<wire::Token> kind = reader.Next();
    const std::optional<wire::Token> key = reader.Next();
    const std::optional<wire::Token> value = reader.Next();
    if (!kind || !key || !value || kind->number > static_cast<uint64_t>(Kind::kEventRow)) {
      ThrowDamaged("a journal record cannot be read");
    }
    visit(static_cast<Kind>(kind->number), key->bytes, value->bytes);
  }
}

Ledger::Ledger(const View& view, uint64_t session, Options options)
    : view_(view), prefix_(PrefixOf(session)), options_(options) {
  if (const std::optional<std::string> stored = *OrThrow(view_.Get(prefix_ + kHead))) {
    Result<Head> head = wire::Decode<Head>(*stored);
    if (!head) ThrowDamaged("a checkpoint cannot be read");
    head_ = std::move(*head);
  }
  if (head_.generations.empty()) head_.generations = {1};
  last_record_ = head_.checkpoint;
  const auto replay = [&](std::string_view key, std::string_view record) {
    if (LastNumber(key) != ++last_record_) ThrowDamaged("a journal record is missing");
    bytes_since_checkpoint_ += record.size();
    ReadRecord(record, [&](Kind kind, std::string_view row, std::string_view value) {
      changes_since_checkpoint_ += kind != Kind::kEvent;
      Change(kind == Kind::kInsert || kind == Kind::kEventRow ? Kind::kPut : kind, row, value);
    });
    return true;
  };
  (void)OrThrow(view_.Scan(RecordKey(last_record_ + 1), EndOf(prefix_ + kJournal), replay));
}

std::string Ledger::PrefixOf(uint64_t session) { return NumberedKey("s", session); }

void Ledger::EraseSession(uint64_t session, Batch& batch) {
  const std::string prefix = PrefixOf(session);
  batch.changes.push_back({Batch::Kind::kEraseRange, prefix, EndOf(prefix)});
}

std::string Ledger::RecordKey(uint64_t record) const {
  std::string key;
  key.reserve(prefix_.size() + 1 + sizeof record);
  AppendNumber(key.append(prefix_) += kJournal, record);
  return key;
}

std::optional<std::string> Ledger::Get(std::string_view key) const {
  if (unapplied_tables_[static_cast<uint8_t>(key[0])]) CatchUp();
  const Changes& changes = changed_[key[0]];
  if (const auto found = changes.find(key); found != changes.end()) return found->second.value;
  return *OrThrow(view_.Get(std::string(prefix_).append(key)));
}

void Ledger::Scan(const std::string& prefix, const std::string& from,
                  const View::Visitor& visit) const {
  CatchUp();
  const std::string until = EndOf(prefix);
  const Changes& changes = changed_[prefix[0]];
  auto next = changes.lower_bound(from);
  bool going = true;
  const auto visit_changed_before = [&](std::string_view key) {
    for (; going && next != changes.end() && next->first < key; ++next) {
      if (next->second.value) going = visit(next->first, *next->second.value);
    }
  };
  const auto merge = [&](std::string_view key, std::string_view value) {
    key.remove_prefix(prefix_.size());
    visit_changed_before(key);
    if (going && (next == changes.end() || next->first != key)) going = visit(key, value);
    return going;
  };
  (void)OrThrow(view_.Scan(prefix_ + from, prefix_ + until, merge));
  visit_changed_before(until);
}

std::vector<Ledger::Row> Ledger::Rows(const std::string& prefix) const {
  std::vector<Row> rows;
  Scan(prefix, prefix, [&](std::string_view key, std::string_view value) {
    rows.push_back({std::string(key), std::string(value)});
    return true;
  });
  return rows;
}

void Ledger::Log(Kind kind, std::string_view key, std::string_view value) {
  wire::Writer writer(log_);
  writer.Uint(static_cast<uint64_t>(kind));
  writer.Bin(key);
  writer.Bin(value);
  if (kind == Kind::kEvent) return;
  ++changes_in_step_;
  unapplied_tables_[static_cast<uint8_t>(key[0])] = true;
}

void Ledger::CatchUp() const {
  ReadRecord(std::string_view(log_).substr(applied_), std::bind_front(&Ledger::Change, this));
  applied_ = log_.size();
  unapplied_tables_.reset();
}

void Ledger::Change(Kind kind, std::string_view key, std::string_view value) const {
  if (kind == Kind::kEvent) return;
  Changes& changes = changed_[key[0]];
  // Rows mostly come in the order of their keys, and go in the same order.
  auto entry = changes.empty() || changes.rbegin()->first < key ? changes.end()
               : changes.begin()->first == key                  ? changes.begin()
                                                                : changes.lower_bound(key);
  if (entry == changes.end() || entry->first != key) {
    const bool may_be_stored = kind == Kind::kPut || kind == Kind::kErase;
    entry =
        changes.emplace_hint(entry, key, Changed{.may_be_stored = may_be_stored, .sweep = sweeps_});
  }
  if (kind != Kind::kErase) {
    entry->second.value = value;
  } else if (entry->second.may_be_stored) {
    entry->second.value.reset();
  } else {
    changes.erase(entry);
  }
}

void Ledger::Put(std::string_view key, std::string_view value) { Log(Kind::kPut, key, value); }

void Ledger::Insert(std::string_view key, std::string_view value) {
  Log(Kind::kInsert, key, value);
}

void Ledger::Erase(std::string_view key) { Log(Kind::kErase, key, {}); }

void Ledger::EraseAll(const std::string& prefix) {
  for (const Row& row : Rows(prefix)) Erase(row.key);
}

std::string Ledger::Expiring(std::string_view key) const { return ExpiringKey(generation(), key); }

std::optional<std::string> Ledger::GetExpiring(std::string_view key) const {
  for (uint32_t age = 0; age < head_.generations.size(); ++age) {
    if (auto value = Get(ExpiringKey(generation() - age, key))) return value;
  }
  return std::nullopt;
}

void Ledger::Record(std::string_view event) { Log(Kind::kEvent, {}, event); }

void Ledger::RecordAs(std::string_view key, std::string_view event) {
  Log(Kind::kEventRow, key, event);
}

Batch Ledger::Take(bool checkpoint) {
  Batch batch;
  if (step_ == log_.size()) return batch;
  bytes_since_checkpoint_ += log_.size() - step_;
  batch.changes.push_back({Batch::Kind::kPut, RecordKey(++last_record_), log_.substr(step_)});
  if (log_.size() >= kMostUnapplied) CatchUp();
  const uint64_t changes = std::exchange(changes_in_step_, 0);
  changes_since_checkpoint_ += changes;
  const bool is_due =
      changes_since_checkpoint_ >= options_.checkpoint_changes ||
      bytes_since_checkpoint_ >= std::min(kCheckpointBytes, options_.journal_limit / 16);
  // If a checkpoint is due while the last is still under way, it is finished in this step.
  const bool at_once = checkpoint || (is_due && sweep_);
  if (checkpoint || is_due) BeginSweep();
  if (sweep_) ContinueSweep(at_once ? UINT64_MAX : kRowsPerChange * changes + 1, batch);
  log_.erase(0, std::exchange(applied_, 0));
  if (log_.empty() && log_.capacity() > 2 * kMostUnapplied) log_.shrink_to_fit();
  step_ = log_.size();
  return batch;
}

void Ledger::BeginSweep() {
  CatchUp();
  ++sweeps_;
  changes_since_checkpoint_ = 0;
  const uint64_t bytes = std::exchange(bytes_since_checkpoint_, 0) + (sweep_ ? sweep_->bytes : 0);
  sweep_ = {last_record_, bytes, std::string(1, '\0')};
}

void Ledger::ContinueSweep(uint64_t rows, Batch& batch) {
  CatchUp();
  for (auto table = changed_.lower_bound(sweep_->next[0]); table != changed_.end(); ++table) {
    Changes& changes = table->second;
    for (auto row = changes.lower_bound(sweep_->next); row != changes.end();) {
      auto& [key, changed] = *row;
      if (rows-- == 0) {
        sweep_->next = key;
        return;
      }
      if (changed.sweep == sweeps_) {
        ++row;
        continue;
      }
      batch.changes.push_back({changed.value ? Batch::Kind::kPut : Batch::Kind::kErase,
                               prefix_ + key, std::move(changed.value).value_or("")});
      row = changes.erase(row);
    }
  }
  EndSweep(batch);
}

void Ledger::EndSweep(Batch& batch) {
  head_.checkpoint = sweep_->record;
  head_.generation_bytes += sweep_->bytes;
  sweep_.reset();
  if (head_.generation_bytes >= options_.journal_limit / kGenerations) {
    head_.generations.push_back(last_record_ + 1);
    head_.generation_bytes = 0;
  }
  if (head_.generations.size() > kGenerations) {
    const std::string expired = prefix_ + ExpiringKey(head_.first_generation++, {});
    batch.changes.push_back({Batch::Kind::kEraseRange, expired, EndOf(expired)});
    batch.changes.push_back({Batch::Kind::kEraseRange, RecordKey(head_.generations[0]),
                             RecordKey(head_.generations[1])});
    head_.generations.erase(head_.generations.begin());
  }
  batch.changes.push_back({Batch::Kind::kPut, prefix_ + kHead, wire::Encode(head_)});
}

uint64_t Ledger::ReadEvents(uint64_t after,
                            const std::function<bool(std::string_view)>& visit) const {
  uint64_t last = std::max(after, first_record() - 1);
  if (last >= last_record_) return last_record_;
  const auto read = [&](std::string_view key, std::string_view record) {
    last = LastNumber(key);
    bool going = true;
    ReadRecord(record, [&](Kind kind, std::string_view /*row*/, std::string_view event) {
      if (kind == Kind::kEvent || kind == Kind::kEventRow) going = visit(event) && going;
    });
    return going;
  };
  (void)OrThrow(view_.Scan(RecordKey(last + 1), EndOf(prefix_ + kJournal), read));
  return last;
}

}  // namespace bulkhead::storage
