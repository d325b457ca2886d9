// The output log, seeds and the removal of volumes.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "base/fd.h"
#include "base/fs/remove.h"
#include "tests/broker/sandboxes/rig.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Log : public testing::Test {
 protected:
  void Reopen(uint64_t limit = kMiB) { log_ = OutputLog(folder_, limit); }

  void Print(uint64_t life, std::string_view data) {
    log_.Append(life, StdStream::kStdout, Now(), log_.OffsetOf(life), data);
  }

  // In small pages.
  std::string Text(uint64_t cursor = 0, std::optional<uint64_t> life = {}) {
    std::string text;
    for (OutputPage page; !(page = log_.Read(cursor, 100, life)).records.empty();) {
      for (const OutputRecord& record : page.records) text += record.data;
      cursor = page.cursor;
    }
    return text;
  }

  Scratch scratch_;
  fs::path folder_ = scratch_.home() / "log";
  OutputLog log_{folder_, kMiB};
};

TEST_F(Log, ReadsFromACursorOrForOneLife) {
  int appends = 0;
  log_.OnAppend([&] { ++appends; });
  Print(1, "a");
  const uint64_t cursor = log_.End();
  Print(1, std::string(300'000, 'b'));
  Print(2, "c");
  EXPECT_EQ(appends, 3);
  Reopen();
  EXPECT_TRUE(Text(cursor) == std::string(300'000, 'b') + "c");
  EXPECT_EQ(Text(0, 2), "c");
  EXPECT_EQ(Text(UINT64_MAX), "");
  EXPECT_EQ(log_.OffsetOf(2), 1);
}

TEST_F(Log, DropsTheOldestPastItsLimit) {
  Reopen(8 * kKiB);
  std::string all;
  for (int i = 0; i < 2000; ++i) {
    Print(1, std::to_string(i) + "\n");
    all += std::to_string(i) + "\n";
  }
  uint64_t size = 0;
  for (const fs::directory_entry& segment : fs::directory_iterator(folder_)) {
    size += segment.file_size();
  }
  EXPECT_THAT(size, testing::AllOf(testing::Le(8 * kKiB), testing::Ge(6 * kKiB)));
  EXPECT_THAT(Text(), testing::EndsWith("1998\n1999\n"));
  EXPECT_THAT(all, testing::EndsWith(Text()));
}

TEST_F(Log, GoesOnAfterATailTornAnywhere) {
  Print(1, "whole ");
  const uint64_t whole = log_.End();
  Print(1, "torn");
  for (uint64_t size = log_.End() - 1; size >= whole; --size) {
    fs::resize_file(*fs::directory_iterator(folder_), size);
    Reopen();
    EXPECT_EQ(log_.OffsetOf(1), 6);
    Print(1, "next");
    EXPECT_EQ(Text(), "whole next");
  }
}

TEST_F(Log, SaysHowMuchTheDiskRefused) {
  Print(1, "before");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{log_.End() + 10, usual.rlim_max};
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  Print(1, std::string(500, 'x'));
  setrlimit(RLIMIT_FSIZE, &usual);
  Print(1, "after");
  Reopen();
  EXPECT_EQ(Text(),
            "before\nbulkhead: 500 bytes of output were lost, since the disk refused them\nafter");
  EXPECT_EQ(log_.OffsetOf(1), 511);
}

class Seeds : public testing::Test {
 protected:
  Result<Seed> Snapshot(const std::vector<topologies::File>& files) {
    return SnapshotFiles(files, scratch_.home() / "seeds", scratch_.home());
  }

  Scratch scratch_;
  fs::path source_ = scratch_.top() / "source";
};

TEST_F(Seeds, TheStampFollowsContentNamesAndModes) {
  const auto stamp = [&](const char* to) { return Snapshot({{source_, to}})->stamp; };
  WriteText(source_ / "a", "one");
  const std::string first = stamp(".");
  EXPECT_EQ(stamp("."), first);
  EXPECT_NE(stamp("in/here"), first);
  WriteText(source_ / "a", "one", 0755);
  EXPECT_NE(stamp("."), first);
  WriteText(source_ / "a", "two");
  EXPECT_NE(stamp("."), first);
  EXPECT_EQ(*ReadFile(scratch_.home() / "seeds" / first / "a", 16), "one");
}

TEST_F(Seeds, KeepsSymlinksWithoutWritingThroughThemAndLeavesOutTheHome) {
  WriteText(source_ / "a", "one");
  fs::create_symlink(source_, scratch_.top() / "kept");
  fs::create_symlink(source_, scratch_.top() / "replaced");
  const Seed seed = *Snapshot({{scratch_.top(), "."}, {source_ / "a", "replaced/b"}});
  EXPECT_EQ(fs::read_symlink(seed.folder / "kept"), source_);
  EXPECT_TRUE(fs::exists(seed.folder / "replaced/b"));
  EXPECT_FALSE(fs::exists(source_ / "b"));
  EXPECT_TRUE(fs::is_empty(seed.folder / "closed"));
}

TEST_F(Seeds, NamesWhatCannotBeCopiedAndLeavesNothing) {
  EXPECT_THAT(Snapshot({{source_, "a"}}).error().message, HasSubstr("source: No such file"));
  ASSERT_EQ(mkfifo(source_.c_str(), 0600), 0);
  EXPECT_THAT(Snapshot({{source_, "a"}}).error().message, HasSubstr("source is not a file"));
  EXPECT_TRUE(fs::is_empty(scratch_.home() / "seeds"));
}

TEST(RemoveTree, CopesWithAnyDepthAndModeAndFollowsNoSymlink) {
  const Scratch scratch;
  const fs::path volume = scratch.home() / "volume";
  const fs::path outside = scratch.top() / "outside";
  WriteText(outside / "kept", "");
  fs::create_directory(volume);
  Fd here = *Open(volume, O_RDONLY);
  for (int depth = 0; depth < 1500; ++depth) {
    ASSERT_EQ(mkdirat(here.get(), "deeper", 0700), 0);
    ASSERT_EQ(symlinkat(outside.c_str(), here.get(), "link"), 0);
    Fd next(openat(here.get(), "deeper", O_RDONLY));
    fchmod(here.get(), 0);
    here = std::move(next);
  }
  here.Reset();
  EXPECT_TRUE(RemoveTree(volume));
  EXPECT_FALSE(fs::exists(volume));
  EXPECT_TRUE(RemoveTree(volume));
  EXPECT_TRUE(fs::exists(outside / "kept"));
}

}  // namespace
}  // namespace bulkhead::sandbox
