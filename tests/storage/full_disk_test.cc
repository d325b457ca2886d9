#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "tests/storage/own_mounts.h"
#include "tests/storage/store_fixture.h"

namespace bulkhead::storage {
namespace {

using testing::HasSubstr;

constexpr uint64_t kDiskSize = 24 * kMiB;

// The scratch folder is a small tmpfs that only this process sees.
class FullDiskTest : public StoreTest {
 protected:
  void SetUp() override {
    ASSERT_OK(kInOwnNamespace);
    const std::string options = Format("size={}", kDiskSize);
    ASSERT_EQ(mount("tmpfs", scratch_.c_str(), "tmpfs", 0, options.c_str()), 0);
    ASSERT_OK(Reopen());
  }

  void TearDown() override {
    database_.reset();
    umount2(scratch_.c_str(), MNT_DETACH);
  }

  // Writes until one is refused, with syncs under way meanwhile.
  void WriteUntilFull(size_t size) {
    for (uint64_t total = 0; total < 2 * kDiskSize; total += size) {
      const Result<Position> written = database_->Write(Put(Key(count_), Noise(size, count_)));
      if (!written) {
        ASSERT_THAT(written.error().message, HasSubstr("the disk is full"));
        return;
      }
      ++count_;
      database_->RequestSync();
    }
    FAIL() << "the disk never filled";
  }

  void FillWithAnotherFile() {
    const Fd file = *Open(scratch_ / "filler", O_WRONLY | O_CREAT | O_APPEND);
    ASSERT_FALSE(WriteAll(file.get(), std::string(kDiskSize, 'x')));
  }

  uint64_t count_ = 0;
};

TEST_F(FullDiskTest, RefusesWritesLosesNothingAndRecoversWithRoom) {
  ASSERT_OK(database_->Write(Put("early", "1")));
  FillWithAnotherFile();
  WriteUntilFull(300);
  std::filesystem::remove(scratch_ / "filler");
  EXPECT_THAT(Problem(database_->Write(Put("refused", "2"))), HasSubstr("the disk is full"));

  ASSERT_OK(Reopen());
  ASSERT_OK(database_->Write(Put("late", "3")));
  ASSERT_OK(Sync());
  EXPECT_EQ(Everything().size(), count_ + 2);
}

TEST_F(FullDiskTest, OpensAgainAndAgainWhileOthersTakeAllTheRoom) {
  for (int round = 0; round < 60; ++round) {
    FillWithAnotherFile();
    WriteUntilFull(300);
    ASSERT_OK(Reopen()) << round;
    ASSERT_EQ(Everything().size(), count_);
  }
  std::filesystem::remove(scratch_ / "filler");
  ASSERT_OK(database_->Write(Put("late", "1")));
  EXPECT_EQ(std::filesystem::file_size(folder_ / "RESERVE"), 4 * kMiB);
}

TEST_F(FullDiskTest, LendsALittleAtEachOpeningAndMoreBeforeAnErase) {
  for (int round = 0; round < 100; ++round) {
    FillWithAnotherFile();
    WriteUntilFull(100 * kKiB);
    ASSERT_OK(Reopen()) << round;
    FillWithAnotherFile();
    ASSERT_OK(database_->Write(Put("small", "taking a session up again"))) << round;
  }
  EXPECT_GT(std::filesystem::file_size(folder_ / "RESERVE"), 4 * kMiB - 100 * kKiB);

  database_->PrepareToErase();
  ASSERT_OK(database_->Write(Put(Key(0), Noise(300 * kKiB, 0))));
  ASSERT_OK(database_->Write(EraseRange(Key(0, 1), Key(0, 2))));
}

TEST_F(FullDiskTest, ErasingASessionMakesRoom) {
  ASSERT_OK(database_->Write(Put(Key(0, 2), "of another session")));
  for (int round = 0; round < 50; ++round) {
    WriteUntilFull(round == 0 ? 200 * kKiB : kKiB);
    ASSERT_OK(Reopen()) << round;
  }
  ASSERT_EQ(Everything().size(), count_ + 1);

  ASSERT_OK(database_->Write(EraseRange(Key(0, 1), Key(0, 2))));
  ASSERT_OK(Sync());
  EXPECT_EQ(Everything().size(), 1);
  EXPECT_GT(std::filesystem::space(folder_).free, kDiskSize / 2);
  ASSERT_OK(database_->Write(Put("large", Noise(kMiB, 0))));
}

}  // namespace
}  // namespace bulkhead::storage
