#include <fstream>
#include <thread>

#include "base/fd.h"
#include "base/units.h"
#include "tests/storage/forgetful/forgetful_disk.h"
#include "tests/storage/store_fixture.h"

namespace bulkhead::storage {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

class DatabaseTest : public StoreTest {
 protected:
  ~DatabaseTest() override { database_.reset(); }

  void Fill(uint64_t count, size_t size = 20) {
    for (uint64_t i = 0; i < count; ++i) ASSERT_OK(database_->Write(Put(Key(i), Noise(size, i))));
  }

  // The newest file with `part` in its name.
  fs::path Find(std::string_view part) const {
    fs::path found;
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      if (file.filename().native().find(part) != std::string::npos) found = std::max(found, file);
    }
    return found;
  }

  uint64_t TableBytes() const {
    uint64_t total = 0;
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      std::error_code gone;
      const uint64_t size = fs::file_size(file, gone);
      if (!gone && file.extension() == ".sst") total += size;
    }
    return total;
  }

  // Each file's size and time of change.
  std::map<std::string, std::pair<uint64_t, int64_t>> Listing() const {
    std::map<std::string, std::pair<uint64_t, int64_t>> listing;
    for (const auto& file : fs::directory_iterator(folder_)) {
      listing[file.path()] = {file.file_size(), file.last_write_time().time_since_epoch().count()};
    }
    return listing;
  }

  static void FlipBit(const fs::path& path, uint64_t offset) {
    std::fstream file(path);
    const auto position = static_cast<std::streamoff>(offset);
    const int byte = file.seekg(position).get();
    file.seekp(position).put(static_cast<char>(byte ^ (1 << offset % 8)));
  }

  ForgetfulDisk disk_;
};

TEST_F(DatabaseTest, AgreesWithAMapThroughPutsErasesAndOpenings) {
  std::mt19937 random(1);
  // Keys under one insert hint, under another, and too short for any.
  const auto any_key = [&] {
    return Key(random() % 300, static_cast<int>(random() % 2)).substr(0, random() % 9 ? 18 : 3);
  };
  Contents model;
  for (int opening = 0; opening < 4; ++opening) {
    ASSERT_OK(Reopen());
    for (Position position = 1; position <= 1500; ++position) {
      Batch batch;
      for (uint64_t left = random() % 4; left > 0; --left) {
        const std::string key = any_key();
        if (const uint64_t dice = random() % 40; dice == 0) {
          const std::string until = any_key();
          batch.changes.push_back({Batch::Kind::kEraseRange, key, until});
          if (key < until) model.erase(model.lower_bound(key), model.lower_bound(until));
        } else if (dice < 8) {
          batch.changes.push_back({Batch::Kind::kErase, key});
          model.erase(key);
        } else {
          model[key] = Noise(random() % 50, position);
          batch.changes.push_back({Batch::Kind::kPut, key, model[key]});
        }
      }
      ASSERT_EQ(*database_->Write(batch), position);
      const std::string key = any_key();
      ASSERT_EQ(*database_->Get(key),
                model.contains(key) ? model[key] : std::optional<std::string>());
      if (random() % 8 == 0) {
        const auto [from, until] = std::minmax({any_key(), any_key()});
        ASSERT_EQ(Between(from, until),
                  Contents(model.lower_bound(from), model.lower_bound(until)));
      }
    }
    ASSERT_EQ(Everything(), model);
  }
}

TEST_F(DatabaseTest, ScansARangeUntilToldToStop) {
  ASSERT_OK(Reopen());
  Fill(10);
  std::vector<std::string> seen;
  const auto three = [&](std::string_view key, std::string_view) {
    seen.emplace_back(key);
    return seen.size() < 3;
  };
  ASSERT_OK(database_->Scan(Key(5), Key(1), three));
  ASSERT_OK(database_->Scan(Key(1), Key(2), three));
  ASSERT_OK(database_->Scan(Key(4), Key(9), three));
  EXPECT_THAT(seen, ElementsAre(Key(1), Key(4), Key(5)));
}

TEST_F(DatabaseTest, AFrozenRangeSeesNoLaterWriteAndFailsOnceClosed) {
  ASSERT_OK(Reopen());
  for (const uint64_t number : {1, 2, 3, 4}) ASSERT_OK(database_->Write(Put(Key(number), "old")));
  const FrozenRange range = *database_->Freeze(Key(1), Key(4));
  const FrozenRange unread = *database_->Freeze(Key(1), Key(4));
  ASSERT_OK(database_->Write(Put(Key(2), "new")));
  ASSERT_OK(database_->Write(EraseRange(Key(3), Key(9))));

  std::vector<std::string> seen;
  const auto one = [&](std::string_view key, std::string_view value) {
    seen.push_back(Format("{}={}", key.back(), value));
    return false;
  };
  for (int call = 0; call < 5; ++call) ASSERT_OK(range(one));
  EXPECT_THAT(seen, ElementsAre("1=old", "2=old", "3=old"));
  ASSERT_OK(Reopen());
  EXPECT_EQ(Problem(unread(one)), "the store was closed meanwhile");
}

TEST_F(DatabaseTest, RaisesTheEpochAtEachOpening) {
  for (uint32_t epoch = 1; epoch <= 3; ++epoch) {
    ASSERT_OK(Reopen());
    EXPECT_EQ(database_->epoch(), epoch);
  }
}

TEST_F(DatabaseTest, RefusesASecondOpener) {
  ASSERT_OK(Reopen());
  EXPECT_THAT(Problem(Database::Open({.folder = folder_})), HasSubstr("in use"));
}

TEST_F(DatabaseTest, RefusesANewerFormatUntouched) {
  ASSERT_OK(Reopen());
  Fill(3);
  database_.reset();
  ASSERT_OK(ReplaceFile(folder_ / "FORMAT", Format("{}\n", kFormatVersion + 1), false));
  const auto before = Listing();
  const Result<void> opened = Reopen();
  ASSERT_THAT(Problem(opened), HasSubstr("newer Bulkhead"));
  EXPECT_EQ(opened.error().code, Code::kUnsupported);
  EXPECT_EQ(Listing(), before);
}

TEST_F(DatabaseTest, GivesBackTheRoomOfAnErasedRange) {
  ASSERT_OK(Reopen());
  Fill(24, kMiB);
  ASSERT_OK(Reopen());
  ASSERT_GE(TableBytes(), 24 * kMiB);
  ASSERT_OK(database_->Write(EraseRange(Key(1), Key(24))));
  while (TableBytes() > 2 * kMiB) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(Everything().size(), 1);
}

TEST_F(DatabaseTest, SyncsUnaskedEvenAfterAQuietSpell) {
  ASSERT_OK(Reopen());
  std::this_thread::sleep_for(std::chrono::milliseconds(700));  // The thread falls asleep.
  Fill(2);
  EXPECT_EQ(*AwaitSync(), 2);
}

TEST_F(DatabaseTest, OneSyncServesAllThatWaits) {
  ASSERT_OK(Reopen(disk_.env()));
  const uint64_t before = disk_.log_syncs();
  disk_.HoldSyncs(true);
  Fill(1);
  database_->RequestSync();
  while (disk_.log_syncs() == before) std::this_thread::yield();
  for (int i = 0; i < 100; ++i) {
    Fill(1);
    database_->RequestSync();
  }
  EXPECT_EQ(*Synced(), 0);
  disk_.HoldSyncs(false);
  EXPECT_EQ(*AwaitSync(), 101);
  EXPECT_EQ(disk_.log_syncs(), before + 2);
}

TEST_F(DatabaseTest, RefusesWritesAfterAFailedSyncUntilItIsOpenedAgain) {
  ASSERT_OK(Reopen(disk_.env()));
  ASSERT_OK(database_->Write(Put("kept", "1")));
  ASSERT_OK(Sync());
  disk_.FailSyncs(true);
  ASSERT_OK(database_->Write(Put("in doubt", "2")));
  EXPECT_THAT(Problem(Sync()), HasSubstr("cannot sync"));
  disk_.FailSyncs(false);
  EXPECT_THAT(Problem(database_->Write(Put("refused", "3"))), HasSubstr("cannot sync"));
  EXPECT_EQ(*database_->Get("kept"), "1");

  disk_.FailSyncs(true);
  EXPECT_THAT(Problem(Reopen(disk_.env())), HasSubstr("Input/output error"));
  disk_.FailSyncs(false);
  ASSERT_OK(Reopen(disk_.env()));
  EXPECT_EQ(*database_->Get("kept"), "1");
  EXPECT_EQ(*database_->Get("refused"), std::nullopt);
  ASSERT_OK(database_->Write(Put("after", "4")));
  ASSERT_OK(Sync());
}

TEST_F(DatabaseTest, AsksToBeOpenedAgainWhenATableCannotBeWritten) {
  ASSERT_OK(Reopen(disk_.env()));
  disk_.FailSyncs(true, ".sst");
  Fill(8, kMiB);  // A whole log, so the next write starts a flush.
  uint64_t count = 8;
  // Each read makes RocksDB take the write before it, which it refuses once the flush has failed.
  do {
    ASSERT_OK(database_->Write(Put(Key(count), "small")));
  } while (database_->Get(Key(count++)));
  EXPECT_THAT(Problem(database_->Write(Put("refused", "1"))), HasSubstr("Input/output error"));
  EXPECT_TRUE(reported_failure());

  disk_.FailSyncs(false);
  ASSERT_OK(Reopen(disk_.env()));
  EXPECT_EQ(Everything().size(), count);
}

TEST_F(DatabaseTest, ReplaysNothingOverWhatATableAlreadyHas) {
  ASSERT_OK(Reopen());
  ASSERT_OK(database_->Write(Put("key", "old")));
  database_.reset();
  const fs::path log = Find("writes");
  fs::copy(log, scratch_ / "log");
  ASSERT_OK(Reopen());
  ASSERT_OK(database_->Write(Put("key", "new")));
  ASSERT_OK(Reopen());
  fs::copy(scratch_ / "log", log);  // As if a power loss had undone its deletion.
  ASSERT_OK(Reopen());
  EXPECT_EQ(*database_->Get("key"), "new");
  EXPECT_FALSE(fs::exists(log));
}

TEST_F(DatabaseTest, APowerLossTakesWhatWasNotSynced) {
  ASSERT_OK(Reopen(disk_.env()));
  ASSERT_OK(database_->Write(Put("synced", "1")));
  ASSERT_OK(Sync());
  disk_.HoldSyncs(true);
  ASSERT_OK(database_->Write(Put("unsynced", "2")));
  disk_.CutPower();
  disk_.HoldSyncs(false);
  database_.reset();
  disk_.Reboot();
  ASSERT_OK(Reopen(disk_.env()));
  EXPECT_THAT(Everything(), ElementsAre(Pair("synced", "1")));
}

TEST_F(DatabaseTest, APowerLossLeavesAPrefixWithAllThatWasSynced) {
  const std::string large = Noise(600 * kKiB, 0);
  uint64_t promised = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_OK(Reopen(disk_.env()));
    const Contents found = Everything();
    uint64_t count = 0;
    for (const auto& entry : found) ASSERT_EQ(entry.first, Key(count++));
    ASSERT_GE(count, promised);

    // Some rounds write enough to lose power among new logs and half-made tables.
    std::mt19937 random(seed);
    for (uint64_t i = 0, writes = 10 + random() % 40; i < writes; ++i) {
      Batch batch = Put(Key(count + i), Noise(random() % 300, i));
      if (seed % 4 == 0) {
        batch.changes.push_back({Batch::Kind::kPut, Key(0), large});
      }
      ASSERT_OK(database_->Write(batch));
      if (random() % 16 == 0) {
        ASSERT_OK(Sync());
      }
    }
    promised = count + *Synced();
    disk_.CutPower();
    database_.reset();
    disk_.Reboot(static_cast<ForgetfulDisk::Tail>(seed % 3), seed);
  }
}

TEST_F(DatabaseTest, ReportsAFlipInAnySyncedByteAndTouchesNothing) {
  ASSERT_OK(Reopen());
  Fill(5);
  ASSERT_OK(Reopen());
  Fill(10);
  const Contents contents = Everything();
  database_.reset();
  for (const fs::path& file : {Find("writes"), Find("MANIFEST"), Find("EPOCH")}) {
    ASSERT_GT(fs::file_size(file), 0);
    for (uint64_t offset = 0; offset < fs::file_size(file); ++offset) {
      FlipBit(file, offset);
      const auto before = Listing();
      ASSERT_THAT(Problem(Reopen()), AllOf(HasSubstr("is damaged"), HasSubstr(file.filename())))
          << offset;
      ASSERT_EQ(Listing(), before);
      FlipBit(file, offset);
    }
  }
  ASSERT_OK(Reopen());
  EXPECT_EQ(Everything(), contents);
}

TEST_F(DatabaseTest, ReportsAFileThatIsMissingOrCutShort) {
  ASSERT_OK(Reopen());
  Fill(5);
  ASSERT_OK(Reopen());
  Fill(10);
  database_.reset();
  for (const char* part : {"writes", "MANIFEST", "EPOCH", "FORMAT", "CURRENT", ".sst"}) {
    const fs::path file = Find(part);
    fs::rename(file, scratch_ / "aside");
    EXPECT_THAT(Problem(Reopen()), HasSubstr(file.stem()));
    fs::rename(scratch_ / "aside", file);
  }
  ASSERT_OK(Reopen());
  EXPECT_EQ(Everything().size(), 10);
  Fill(1);
  database_.reset();
  fs::resize_file(Find("writes"), 0);
  EXPECT_THAT(Problem(Reopen()), HasSubstr("bytes that were synced"));
}

TEST_F(DatabaseTest, GoesOnFromBeforeTheDamageWhenToldToAndKeepsTheLog) {
  ASSERT_OK(Reopen());
  Fill(10);
  database_.reset();
  const fs::path log = Find("writes");
  FlipBit(log, fs::file_size(log) / 2 - 3);
  const std::string damaged = *ReadFile(log, kMiB);
  ASSERT_THAT(Problem(Reopen()), HasSubstr("delete " + (folder_ / "SYNCED").native()));
  fs::remove(folder_ / "SYNCED");
  ASSERT_OK(Reopen());
  EXPECT_EQ(Everything().size(), 4);
  EXPECT_EQ(*ReadFile(folder_ / "torn-2" / log.filename(), kMiB), damaged);
}

TEST_F(DatabaseTest, ReportsAFlipInATableWhenItIsRead) {
  ASSERT_OK(Reopen());
  Fill(100, kKiB);
  ASSERT_OK(Reopen());
  database_.reset();
  FlipBit(Find(".sst"), 50 * kKiB);
  ASSERT_OK(Reopen());
  EXPECT_THAT(Problem(database_->Scan("", "z", [](auto, auto) { return true; })),
              HasSubstr("is damaged"));
  EXPECT_EQ(*database_->Get(Key(99)), Noise(kKiB, 99));
}

}  // namespace
}  // namespace bulkhead::storage
