#include "storage/rocks/write_log.h"

#include <gmock/gmock.h>
#include <rocksdb/env.h>

#include "tests/storage/store_fixture.h"

namespace bulkhead::storage {
namespace {

// Two logs that were never synced, holding "a" and "b", and then "c".
class TwoLogs : public StoreTest {
 protected:
  TwoLogs() : marks_(*SyncMarks::Verify(scratch_)) {
    WriteLog log(scratch_, *rocksdb::Env::Default(), *marks_);
    BH_CHECK(log.Begin().ok() && log.Append("a").ok() && log.Append("b").ok());
    BH_CHECK(log.Begin().ok() && log.Append("c").ok());
  }

  void KeepOfTheFirst(size_t records) {
    std::filesystem::resize_file(scratch_ / "writes-000001.log", records * kRecord);
  }

  std::string Replay(LogPlace from = {}) {
    std::string replayed;
    const auto keep = [&](std::string_view record, LogPlace /*end*/) {
      replayed += record;
      return rocksdb::Status::OK();
    };
    WriteLog log(scratch_, *rocksdb::Env::Default(), *marks_);
    EXPECT_TRUE(log.Replay(from, keep, ending_).ok());
    return replayed;
  }

  static constexpr uint32_t kRecord = 1 + WriteLog::kFraming;
  std::unique_ptr<SyncMarks> marks_;
  WriteLog::Ending ending_{};
};

TEST_F(TwoLogs, AreReplayedInOrder) {
  EXPECT_EQ(Replay(), "abc");
  EXPECT_EQ(ending_, WriteLog::Ending::kSound);
  EXPECT_EQ(Replay({1, 2 * kRecord}), "c");
}

TEST_F(TwoLogs, LeaveNoGapWhenTheFirstLosesWholeRecords) {
  KeepOfTheFirst(1);
  EXPECT_EQ(Replay(), "a");
  EXPECT_EQ(ending_, WriteLog::Ending::kGarbled);
  EXPECT_EQ(Replay({1, kRecord}), "");
  KeepOfTheFirst(0);
  EXPECT_EQ(Replay(), "");
}

}  // namespace
}  // namespace bulkhead::storage
