#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <random>

#include "base/format.h"
#include "storage/database.h"

namespace bulkhead::storage {

// A store in a scratch folder.
class StoreTest : public testing::Test {
 protected:
  using Contents = std::map<std::string, std::string>;

  StoreTest() {
    std::string pattern = std::filesystem::temp_directory_path() / "bulkhead-store-XXXXXX";
    BH_CHECK(mkdtemp(pattern.data()) != nullptr);
    scratch_ = pattern;
    folder_ = scratch_ / "store";
  }
  ~StoreTest() override {
    database_.reset();
    std::filesystem::remove_all(scratch_);
  }

  // Shaped like the key of a journal's event.
  static std::string Key(uint64_t number, int session = 1) {
    return Format("s{:08}J{:08}", session, number);
  }

  // It does not compress.
  static std::string Noise(size_t size, uint64_t seed) {
    std::minstd_rand random(seed + 1);
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
    return bytes;
  }

  static Batch Put(std::string key, std::string value) {
    return {{{Batch::Kind::kPut, std::move(key), std::move(value)}}};
  }
  static Batch EraseRange(std::string from, std::string until) {
    return {{{Batch::Kind::kEraseRange, std::move(from), std::move(until)}}};
  }

  // The error's message, or nothing.
  template <class T>
  static std::string Problem(const Result<T>& result) {
    return result ? "" : result.error().message;
  }

  Result<void> Reopen(rocksdb::Env* env = nullptr) {
    database_.reset();
    synced_ = Position{0};
    const auto on_synced = [this](Result<Position> synced) {
      const std::lock_guard lock(mutex_);
      if (!synced) reported_failure_ = true;
      synced_ = std::move(synced);
      changed_.notify_all();
    };
    BH_ASSIGN(database_, Database::Open({.folder = folder_, .on_synced = on_synced, .env = env}));
    return {};
  }

  Result<Position> Synced() {
    const std::lock_guard lock(mutex_);
    return synced_;
  }

  // Until all that is written is synced, or a sync has failed.
  Result<Position> AwaitSync() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !synced_ || *synced_ == database_->written(); });
    return synced_;
  }

  Result<Position> Sync() {
    database_->RequestSync();
    return AwaitSync();
  }

  bool reported_failure() const { return reported_failure_; }

  Contents Everything() const { return Between("", "\xff"); }

  Contents Between(std::string_view from, std::string_view until) const {
    Contents contents;
    const auto keep = [&](std::string_view key, std::string_view value) {
      return contents.emplace(key, value).second;
    };
    EXPECT_EQ(Problem(database_->Scan(from, until, keep)), "");
    return contents;
  }

  std::filesystem::path scratch_;
  std::filesystem::path folder_;
  std::unique_ptr<Database> database_;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  Result<Position> synced_ = Position{0};
  std::atomic<bool> reported_failure_ = false;
};

#define ASSERT_OK(result) ASSERT_EQ(Problem(result), "")

}  // namespace bulkhead::storage
