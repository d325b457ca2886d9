#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "base/fs/layered_folder.h"
#include "broker/sandboxes/cgroups/limit_watch.h"
#include "broker/sandboxes/volumes/disk_usage.h"
#include "tests/broker/sandboxes/cgroups/scratch.h"

namespace bulkhead::cgroups {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

class Disk : public testing::Test {
 protected:
  Disk() { top_.Write("volume/workspace/one", std::string(kMiB, 'x')); }

  Result<uint64_t> Measure(const std::vector<pid_t>& processes = {}) {
    return MeasureVolume(top_ / "volume", processes, ClosedFolders::kOpenBriefly);
  }
  uint64_t WholeMiB(const std::vector<pid_t>& processes = {}) { return *Measure(processes) / kMiB; }

  Scratch top_;
};

TEST_F(Disk, CountsAFileOnceAndNothingThatIsOnlyPointedAt) {
  top_.Write("outside/large", std::string(4 * kMiB, 'x'));
  fs::create_directory_symlink(top_ / "outside", top_ / "volume/workspace/folder");
  fs::create_symlink(top_ / "outside/large", top_ / "volume/workspace/file");
  fs::create_hard_link(top_ / "volume/workspace/one", top_ / "volume/workspace/again");
  top_.Write("volume/workspace/sparse", "");
  fs::resize_file(top_ / "volume/workspace/sparse", kGiB);
  EXPECT_EQ(WholeMiB(), 1);
}

TEST_F(Disk, CountsEmptyFiles) {
  for (int i = 0; i < 2048; ++i) top_.Write("volume/home/" + std::to_string(i), "");
  EXPECT_EQ(WholeMiB(), 2);
}

TEST_F(Disk, CountsADeletedFileWhileItIsOpen) {
  Result<Fd> file = Open(top_ / "volume/workspace/one", O_RDONLY);
  const Fd again(dup(file->get()));
  fs::remove(top_ / "volume/workspace/one");
  EXPECT_EQ(WholeMiB({getpid()}), 1);
  EXPECT_EQ(WholeMiB(), 0);
}

TEST_F(Disk, LooksIntoAClosedFolderAndLeavesItClosed) {
  fs::permissions(top_ / "volume/workspace", fs::perms::none);
  EXPECT_EQ(WholeMiB(), 1);
  EXPECT_EQ(fs::status(top_ / "volume/workspace").permissions(), fs::perms::none);
}

TEST_F(Disk, RefusesToGuessAtFoldersThatAreTooDeep) {
  fs::path deep = top_ / "volume";
  for (size_t i = 0; i < kDeepestFolder; ++i) deep /= "d";
  fs::create_directories(deep);
  EXPECT_TRUE(Measure().ok());
  fs::create_directory(deep / "d");
  EXPECT_EQ(Measure().error().code, Code::kTooLarge);
}

TEST(DiskCheckInterval, GrowsWithRoomQuietAndCost) {
  EXPECT_EQ(DiskCheckInterval(kMiB, {}, {}), Duration(100));
  EXPECT_EQ(DiskCheckInterval(kMiB, seconds(600), {}), seconds(1));
  EXPECT_EQ(DiskCheckInterval(4000 * kMiB, {}, {}), seconds(2));
  EXPECT_EQ(DiskCheckInterval(UINT64_MAX, {}, {}), seconds(30));
  EXPECT_EQ(DiskCheckInterval(kMiB, {}, seconds(3)), seconds(60));
}

}  // namespace
}  // namespace bulkhead::cgroups
