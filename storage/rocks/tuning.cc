#include "storage/rocks/tuning.h"

#include <rocksdb/cache.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/options.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <spdlog/spdlog.h>

#include <array>
#include <cstdio>
#include <limits>

#include "base/units.h"

namespace bulkhead::storage {
namespace {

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
  options.avoid_flush_during_shutdown = true;  // The log has it all.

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
