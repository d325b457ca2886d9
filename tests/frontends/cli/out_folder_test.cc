#include "frontends/cli/inbox.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <climits>

#include "base/fd.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

namespace fs = std::filesystem;

class OutFolder : public testing::Test {
 protected:
  OutFolder() {
    fs::create_directories(root_ / "staging");
    fs::create_directories(out_);
  }
  ~OutFolder() override { fs::remove_all(root_); }

  // Returns the name that the file got.
  std::string Save(const std::string& name, std::string_view content) {
    const fs::path staged = root_ / "staging" / name;
    EXPECT_TRUE(WriteAll(Open(staged, O_WRONLY | O_CREAT)->get(), content));
    return MoveToFreeName(staged, out_)->filename();
  }

  const fs::path root_ = fs::path(testing::TempDir()) / ("out-" + RandomHex(8));
  const fs::path out_ = root_ / "out";
};

TEST_F(OutFolder, NumbersANameThatIsTaken) {
  EXPECT_EQ(Save("src.tar.gz", "first"), "src.tar.gz");
  EXPECT_EQ(Save("src.tar.gz", "second"), "src.1.tar.gz");
  EXPECT_EQ(Save("src.tar.gz", "third"), "src.2.tar.gz");
  EXPECT_EQ(*ReadFile(out_ / "src.tar.gz", 100), "first");
}

TEST_F(OutFolder, LeavesADanglingLinkAlone) {
  fs::create_symlink(root_ / "elsewhere", out_ / ".profile");
  EXPECT_EQ(Save(".profile", "new"), ".profile.1");
  EXPECT_FALSE(fs::exists(root_ / "elsewhere"));
}

TEST_F(OutFolder, MakesRoomInTheLongestName) {
  const std::string name(NAME_MAX, 'n');
  Save(name, "first");
  EXPECT_EQ(Save(name, "second"), name.substr(2) + ".1");
}

}  // namespace
}  // namespace bulkhead::cli
