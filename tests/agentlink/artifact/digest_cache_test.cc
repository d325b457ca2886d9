#include "agentlink/artifact/walk.h"

#include <sys/mman.h>

#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

class DigestCacheTest : public ScratchTest {
 protected:
  // Large enough to be worth a cache by itself, and last changed long ago.
  static struct stat OldFile() {
    struct stat status {};
    status.st_ino = 7;
    status.st_size = 1 << 24;
    status.st_mtim = status.st_ctim = {1'000'000'000, 5};
    return status;
  }

  // One put of a folder with one file. Says whether the file's digest was known.
  bool Knows(const struct stat& status, std::string_view name = "data") const {
    DigestCache cache(scratch_ / "cache/digests");
    const std::optional<Digest> known = cache.Find(status);
    EXPECT_EQ(known.value_or(digest_), digest_);
    cache.Note(status, name, digest_);
    cache.Save();
    return known.has_value();
  }

  const Digest digest_ = Sha256::Of("content");
};

TEST_F(DigestCacheTest, KnowsAFileUntilAnythingAboutItChanges) {
  using Change = void (*)(struct stat&);
  for (const Change change : std::initializer_list<Change>{
           [](struct stat& file) { ++file.st_ino; }, [](struct stat& file) { ++file.st_dev; },
           [](struct stat& file) { ++file.st_size; },
           [](struct stat& file) { ++file.st_mtim.tv_nsec; },
           [](struct stat& file) { ++file.st_ctim.tv_nsec; }}) {
    struct stat file = OldFile();
    EXPECT_FALSE(Knows(file));
    EXPECT_TRUE(Knows(file));
    change(file);
    EXPECT_FALSE(Knows(file));
  }
}

TEST_F(DigestCacheTest, LeavesOutAFileThatCouldChangeWithinTheSameTick) {
  struct stat file = OldFile();
  file.st_ctim.tv_sec = std::time(nullptr) + 3600;
  EXPECT_FALSE(Knows(file));
  EXPECT_FALSE(Knows(file));
}

TEST_F(DigestCacheTest, LeavesOutAFileThatAProcessHasMapped) {
  Write("mapped", "content");
  const Fd opened = *Open(scratch_ / "mapped", O_RDWR);
  void* const mapping = mmap(nullptr, 7, PROT_READ | PROT_WRITE, MAP_SHARED, opened.get(), 0);
  ASSERT_NE(mapping, MAP_FAILED);
  EXPECT_FALSE(Knows(OldFile(), "mapped"));
  EXPECT_FALSE(Knows(OldFile(), "mapped"));
  munmap(mapping, 7);
  EXPECT_FALSE(Knows(OldFile(), "mapped"));
  EXPECT_TRUE(Knows(OldFile(), "mapped"));
}

TEST_F(DigestCacheTest, IgnoresADamagedCache) {
  EXPECT_FALSE(Knows(OldFile()));
  FlipBit("cache/digests", 50);
  EXPECT_FALSE(Knows(OldFile()));
  Write("cache/digests", "short");
  EXPECT_FALSE(Knows(OldFile()));
  EXPECT_TRUE(Knows(OldFile()));
}

TEST_F(DigestCacheTest, WritesNothingForASmallFolder) {
  struct stat file = OldFile();
  file.st_size = 100;
  EXPECT_FALSE(Knows(file));
  EXPECT_FALSE(fs::exists(scratch_ / "cache"));
}

}  // namespace
}  // namespace bulkhead::artifact
