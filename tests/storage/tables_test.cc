#include "storage/rocks/tables.h"

#include <rocksdb/db.h>

#include <fstream>

#include "base/units.h"
#include "tests/storage/store_fixture.h"

namespace bulkhead::storage {
namespace {

using TablesTest = StoreTest;

// RocksDB itself loses this error, and with it the rest of the level.
TEST_F(TablesTest, AScanThatCannotEnterATableFails) {
  constexpr uint64_t kRows = 400;
  const Tables::Options options{folder_, rocksdb::Env::Default(), 64 * kKiB, true};
  LogPlace place;
  std::vector<rocksdb::LiveFileMetaData> files;
  {
    Tables tables;
    ASSERT_TRUE(tables.Open(options, place).ok());
    for (uint32_t number = 0; number < kRows; ++number) {
      std::string record;
      Tables::Encode(Put(Key(number), Noise(kKiB, number)), record);
      ASSERT_TRUE(tables.Add(record, {1, number + 1}).ok());
    }
    ASSERT_TRUE(tables.CatchUp().ok());
    rocksdb::CompactRangeOptions whole;
    whole.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForce;
    ASSERT_TRUE(tables.db().CompactRange(whole, nullptr, nullptr).ok());
    tables.db().GetLiveFilesMetaData(&files);
  }
  ASSERT_GT(files.size(), 3);
  std::ranges::sort(files, {}, &rocksdb::LiveFileMetaData::smallestkey);
  std::fstream(folder_ / files[2].relative_filename).seekp(100).write("damage", 6);

  Tables tables;
  ASSERT_TRUE(tables.Open(options, place).ok());
  const auto all = [](auto, auto) { return true; };
  EXPECT_TRUE(tables.Scan(Key(0), Key(kRows), all).IsCorruption());
  EXPECT_TRUE(tables.Scan(Key(0), files[1].largestkey, all).ok());
  Cursor cursor(tables.db(), Key(0), Key(kRows));
  rocksdb::Status status;
  for (uint64_t row = 0; row < kRows && status.ok(); ++row) {
    status = cursor.Read([](auto, auto) { return false; });
  }
  EXPECT_TRUE(status.IsCorruption());
}

}  // namespace
}  // namespace bulkhead::storage
