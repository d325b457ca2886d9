#include "storage/rocks/tables.h"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/options.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>

#include "base/units.h"
#include "storage/rocks/write_log.h"

namespace bulkhead::storage {
namespace {

using rocksdb::Status;

constexpr std::string_view kPlaceKey = "";  // NOLINT: a Slice may not be null.
constexpr size_t kGroupSize = 64 * kKiB;
constexpr size_t kMostPrefixes = 16;

// One change in a log record: its kind in a byte, then its key and its value, each after its
// length.
struct Change {
  Batch::Kind kind;
  std::string_view key;
  std::string_view value;
};

std::string_view TakeText(std::string_view& record) {
  const uint32_t length = TakeWord(record);
  const std::string_view text = record.substr(0, length);
  record.remove_prefix(text.size());
  return text;
}

Change TakeChange(std::string_view& record) {
  const auto kind = static_cast<Batch::Kind>(record.front());
  record.remove_prefix(1);
  return {kind, TakeText(record), TakeText(record)};
}

Status AddTo(rocksdb::WriteBatch& batch, const Change& change) {
  if (change.kind == Batch::Kind::kPut) return batch.Put(change.key, change.value);
  if (change.kind == Batch::Kind::kErase) return batch.Delete(change.key);
  return change.key < change.value ? batch.DeleteRange(change.key, change.value) : Status::OK();
}

// RocksDB's own logger aborts the process when the disk is full.
class ErrorLog final : public rocksdb::Logger {
 public:
  ErrorLog() : Logger(rocksdb::ERROR_LEVEL) {}

  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(rocksdb::InfoLogLevel level, const char* format, va_list arguments) override {
    if (level != rocksdb::ERROR_LEVEL && level != rocksdb::FATAL_LEVEL) return;
    std::array<char, 1024> line{};
    if (std::vsnprintf(line.data(), line.size(), format, arguments) > 0) {
      spdlog::error("RocksDB: {}", line.data());
    }
  }
};

// A store that has failed is opened again, not resumed behind its owner's back.
class NoResuming final : public rocksdb::EventListener {
 public:
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* resume) override {
    *resume = false;
  }
};

class HintPrefix final : public rocksdb::SliceTransform {
 public:
  explicit HintPrefix(const bool& enabled) : enabled_(enabled) {}

  const char* Name() const override { return "bulkhead.HintPrefix"; }
  bool InDomain(const rocksdb::Slice& key) const override {
    return enabled_ && key.size() >= kPrefixLength;
  }
  rocksdb::Slice Transform(const rocksdb::Slice& key) const override {
    return {key.data(), kPrefixLength};
  }

 private:
  const bool& enabled_;
};

// Indexes and filters live in the cache too, so memory does not grow with the store.
rocksdb::BlockBasedTableOptions TableOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;  // Not whatever a newer RocksDB prefers, which an older cannot read.
  table.block_size = 16 * kKiB;
  table.block_cache = rocksdb::NewLRUCache(8 * kMiB, /*num_shard_bits=*/1);
  table.cache_index_and_filter_blocks = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  return table;
}

}  // namespace

Tables::Tables() = default;
Tables::~Tables() = default;

Status Tables::Open(const Options& options, LogPlace& reached) {
  rocksdb::Options tuned = TunedOptions(options.log_size, use_hints_);
  disk_ = Cursor::WatchReads(options.disk);
  tuned.env = disk_.get();
  tuned.create_if_missing = options.create;
  tuned.disable_auto_compactions = true;
#if ROCKSDB_MAJOR >= 10
  Status status = rocksdb::DB::Open(tuned, options.folder, &db_);
#else
  rocksdb::DB* db = nullptr;
  Status status = rocksdb::DB::Open(tuned, options.folder, &db);
  db_.reset(db);
#endif
  if (!status.ok()) return status;

  std::string stored;
  status = db_->Get({}, kPlaceKey, &stored);
  if (status.IsNotFound()) return Status::OK();
  if (!status.ok()) return status;
  std::string_view words = stored;
  reached = added_ = passed_ = {TakeWord(words), TakeWord(words)};
  return status;
}

void Tables::Encode(const Batch& batch, std::string& record) {
  record.clear();
  for (const Batch::Change& change : batch.changes) {
    BH_CHECK(change.key != kPlaceKey || change.kind == Batch::Kind::kEraseRange);
    record += static_cast<char>(change.kind);
    for (const std::string* text : {&change.key, &change.value}) {
      AppendWord(record, static_cast<uint32_t>(text->size()));
      record += *text;
    }
  }
}

Status Tables::Add(std::string_view record, LogPlace end) {
  waiting_ += record;
  added_ = end;
  if (waiting_.size() >= kGroupSize) return CatchUp();
  while (!record.empty()) {
    const Change change = TakeChange(record);
    if (change.kind == Batch::Kind::kEraseRange || waiting_prefixes_.size() > kMostPrefixes) {
      return CatchUp();
    }
    NoteWaiting(change.key);
  }
  return Status::OK();
}

void Tables::NoteWaiting(std::string_view key) {
  const std::string_view prefix = key.substr(0, kPrefixLength);
  if (std::ranges::find(waiting_prefixes_, prefix) == waiting_prefixes_.end()) {
    waiting_prefixes_.emplace_back(prefix);
  }
}

Status Tables::CatchUp() {
  if (passed_ == added_) return Status::OK();
  rocksdb::WriteBatch batch(waiting_.size() + kKiB);
  Status status;
  for (std::string_view rest = waiting_; status.ok() && !rest.empty();) {
    status = AddTo(batch, TakeChange(rest));
  }
  std::string place;
  AppendWord(place, added_.file);
  AppendWord(place, added_.offset);
  if (status.ok()) status = batch.Put(kPlaceKey, place);

  use_hints_ = !batch.HasDeleteRange();
  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  if (status.ok()) status = db_->Write(unlogged, &batch);
  stuck_ = !status.ok();
  if (stuck_) return status;
  waiting_.clear();
  waiting_prefixes_.clear();
  passed_ = added_;
  return status;
}

Status Tables::Flush() {
  rocksdb::FlushOptions at_once;
  at_once.allow_write_stall = true;
  return db_->Flush(at_once);
}

void Tables::MergeSmallTables() {
  rocksdb::ColumnFamilyMetaData listing;
  db_->GetColumnFamilyMetaData(&listing);
  std::vector<std::string> newest;
  for (const rocksdb::SstFileMetaData& table : listing.levels.front().files) {
    if (table.size > kGroupSize) break;
    newest.push_back(table.name);
  }
  if (newest.size() < 4) return;
  // Nothing is lost if this fails.
  db_->CompactFiles({}, newest, /*output_level=*/0).PermitUncheckedError();
}

Status Tables::Get(std::string_view key, std::string& value) {
  if (key == kPlaceKey) return Status::NotFound();
  const auto covers = [&](const std::string& prefix) { return key.starts_with(prefix); };
  const Status status = std::ranges::any_of(waiting_prefixes_, covers) ? CatchUp() : Status::OK();
  return status.ok() ? db_->Get({}, key, &value) : status;
}

Status Tables::Scan(std::string_view from, std::string_view until, const View::Visitor& visit) {
  if (from >= until) return Status::OK();
  const auto overlaps = [&](std::string_view prefix) {
    return prefix < until && prefix >= from.substr(0, prefix.size());
  };
  if (std::ranges::any_of(waiting_prefixes_, overlaps)) {
    if (Status status = CatchUp(); !status.ok()) return status;
  }
  return Cursor(*db_, from == kPlaceKey ? std::string_view("\0", 1) : from, until).Read(visit);
}

rocksdb::Options TunedOptions(uint64_t log_size, const bool& use_hints) {
  rocksdb::Options options;
  options.info_log = std::make_shared<ErrorLog>();
  options.listeners.push_back(std::make_shared<NoResuming>());
  options.max_bgerror_resume_count = 0;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_open_files = 256;
  options.max_file_opening_threads = 1;
  options.max_manifest_file_size = 4 * kMiB;
  options.allow_fallocate = false;
  options.avoid_flush_during_shutdown = true;  // The write-ahead log has it all.

  options.write_buffer_size = 2 * log_size;  // So that it is seldom full before its log is.
  options.max_write_buffer_number = 3;
  options.target_file_size_base = log_size;
  options.max_bytes_for_level_base = 4 * log_size;
  options.compression = rocksdb::kLZ4Compression;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(TableOptions()));

  options.allow_concurrent_memtable_write = false;
  options.memtable_insert_with_hint_prefix_extractor = std::make_shared<HintPrefix>(use_hints);
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.01;

  // The writer is the broker's loop, which must not be put to sleep until compaction catches up.
  options.level0_slowdown_writes_trigger = std::numeric_limits<int>::max();
  options.level0_stop_writes_trigger = std::numeric_limits<int>::max();
  options.soft_pending_compaction_bytes_limit = 0;
  options.hard_pending_compaction_bytes_limit = 0;
  return options;
}

}  // namespace bulkhead::storage
