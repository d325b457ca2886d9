#include "agentlink/supervisor/tree_stream.h"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <map>

#include "tests/agentlink/supervisor/scratch.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;
using Kind = TreeRecord::Kind;
using Contents = std::map<std::string, std::string>;

std::string Record(Kind kind, const std::string& name = "", const std::string& content = "",
                   uint16_t mode = 0644) {
  return TreeRecord{kind, mode, 0, name, content.size()}.Encode() + content;
}

class TreeStreamTest : public ScratchTest {
 protected:
  void Put(const fs::path& name, std::string_view content) const {
    fs::create_directories((scratch_ / name).parent_path());
    ASSERT_TRUE(ReplaceFile(scratch_ / name, content, false));
  }

  // Gives the error's text, if there is one. What `send` writes must fit a socket's buffer.
  std::string Carry(const std::function<void(int)>& send, TreeReceiver::Options options) const {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
    const Fd ours(ends[0]);
    send(Fd(ends[1]).get());
    const Result<bool> received = TreeReceiver(ours.get(), std::move(options)).Receive(to_);
    return received ? "" : received.error().message;
  }

  std::string Receive(const std::string& bytes, TreeReceiver::Options options = {}) const {
    fs::remove_all(to_);
    return Carry([&](int socket) { EXPECT_TRUE(WriteAll(socket, bytes)); }, std::move(options));
  }

  void Copy(const TreeLayers& layers, const Exclusions& exclusions = {}) const {
    const auto send = [&](int socket) { EXPECT_TRUE(SendTree(socket, layers, exclusions)); };
    EXPECT_EQ(Carry(send, {.replaces = true}), "");
  }

  static Contents In(const fs::path& folder) {
    Contents contents;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      contents[entry.path().lexically_relative(folder)] =
          entry.is_symlink()     ? "-> " + fs::read_symlink(entry).native()
          : entry.is_directory() ? "/"
                                 : *ReadFile(entry, kKiB);
    }
    return contents;
  }

  const fs::path to_ = scratch_ / "to";
};

TEST_F(TreeStreamTest, ShowsLayersAsAnOverlayWould) {
  for (const char* name : {"a/both", "a/lower", "hidden", "was-folder/x", "mount/x"}) {
    Put(fs::path("lower") / name, "old");
  }
  Put("upper/a/both", "new");
  Put("upper/was-folder", "new");
  mkfifo((scratch_ / "upper/hidden").c_str(), 0600);  // Like a whiteout, it cannot be copied.
  Copy({scratch_ / "upper", scratch_ / "missing", scratch_ / "lower"},
       Exclusions({scratch_ / "lower/mount"}));
  EXPECT_EQ(In(to_),
            (Contents{{"a", "/"}, {"a/both", "new"}, {"a/lower", "old"}, {"was-folder", "new"}}));
}

TEST_F(TreeStreamTest, ATopThatCannotBeReadIsAFailureAndNotAnEmptyTree) {
  Put("from", "a file");
  const auto send = [&](int socket) { EXPECT_FALSE(SendTree(socket, {scratch_ / "from"})); };
  EXPECT_THAT(Carry(send, {}), testing::HasSubstr("cannot open"));
  EXPECT_FALSE(SummarizeTree({scratch_ / "from"}));
}

TEST_F(TreeStreamTest, ReplacesASymlinkAndNeverWritesThroughIt) {
  Put("outside/file", "untouched");
  Put("from/folder/file", "new");
  Put("from/file", "new");
  Put("to/other", "kept");
  fs::create_symlink(scratch_ / "outside", to_ / "folder");
  fs::create_symlink(scratch_ / "outside/file", to_ / "file");
  Copy({scratch_ / "from"});
  EXPECT_EQ(
      In(to_),
      (Contents{{"file", "new"}, {"folder", "/"}, {"folder/file", "new"}, {"other", "kept"}}));
  EXPECT_EQ(In(scratch_ / "outside"), (Contents{{"file", "untouched"}}));
}

TEST_F(TreeStreamTest, RefusesWhatWouldLeaveItsFolder) {
  fs::create_directory(scratch_ / "outside");
  const std::string link = Record(Kind::kSymlink, "a", scratch_ / "outside");
  const std::string end = Record(Kind::kEnd);
  for (const std::string& bytes :
       {Record(Kind::kFile, "../outside/x"), Record(Kind::kFile, scratch_ / "outside/x"),
        Record(Kind::kFolder, "..") + end, Record(Kind::kFile, std::string("..\0x", 4)),
        link + Record(Kind::kFolder, "a") + Record(Kind::kFile, "x") + end,
        Record(Kind::kSymlink, "a", scratch_ / "outside/x") + Record(Kind::kFile, "a"),
        Record(static_cast<Kind>('?'), "x")}) {
    EXPECT_NE(Receive(bytes + end), "");
  }
  EXPECT_EQ(In(scratch_ / "outside"), Contents());
}

TEST_F(TreeStreamTest, KeepsToItsBounds) {
  using testing::HasSubstr;
  const std::string two = Record(Kind::kFile, "a", "x") + Record(Kind::kFile, "b", "x");
  EXPECT_THAT(Receive(two), HasSubstr("cut short"));
  EXPECT_THAT(Receive(two, {.most_entries = 1}), HasSubstr("more than 1"));
  EXPECT_THAT(Receive(two, {.most_cost = 2 * TreeRecord::kCost + 1}), HasSubstr("limits.disk"));
  EXPECT_THAT(Receive(TreeRecord{Kind::kFile, 0, 0, "a", UINT64_MAX}.Encode(), {.most_cost = kMiB}),
              HasSubstr("limits.disk"));
  std::string deep;
  for (size_t level = 0; level <= kDeepestFolder; ++level) {
    deep += Record(Kind::kFolder, "d");
  }
  EXPECT_THAT(Receive(deep), HasSubstr("nested"));
}

TEST_F(TreeStreamTest, SetsNoSpecialMode) {
  ASSERT_EQ(Receive(Record(Kind::kFile, "a", "", 07355) + Record(Kind::kEnd)), "");
  EXPECT_EQ(fs::status(to_ / "a").permissions(), static_cast<fs::perms>(0755));
}

TEST_F(TreeStreamTest, AFingerprintChangesWithAnyEntry) {
  Put("from/a/file", "one");
  const auto fingerprint = [&] { return SummarizeTree({scratch_ / "from"})->fingerprint; };
  const uint64_t first = fingerprint();
  EXPECT_EQ(fingerprint(), first);
  fs::permissions(scratch_ / "from/a/file", fs::perms::owner_exec, fs::perm_options::add);
  EXPECT_NE(fingerprint(), first);
}

}  // namespace
}  // namespace bulkhead::supervisor
