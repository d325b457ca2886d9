#include "agentlink/artifact/unpack.h"

#include <sys/stat.h>

#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

using wire::ArtifactKind;
using Type = ManifestEntry::Type;
using OnSymlink = StagingFolder::OnSymlink;

class UnpackTest : public ScratchTest {
 protected:
  Result<void> Unpack(const fs::path& dest, ArtifactKind kind, const Digest& digest,
                      std::string_view stream, OnSymlink on_symlink = OnSymlink::kRefuse) const {
    BH_ASSIGN(const auto stage, StagingFolder::For(scratch_ / dest, kind, on_symlink));
    ArtifactUnpacker unpacker(*stage, digest, kind, stream.size(), /*executable=*/false,
                              {.unsafe_symlinks = true});
    for (size_t at = 0; at < stream.size(); at += 7) BH_TRY(unpacker.Write(stream.substr(at, 7)));
    return unpacker.Finish();
  }

  Result<void> File(const fs::path& dest, std::string_view content,
                    OnSymlink on_symlink = OnSymlink::kRefuse) const {
    return Unpack(dest, ArtifactKind::kFile, Sha256::Of(content), content, on_symlink);
  }

  // Every file holds "new".
  Result<void> Tree(const fs::path& dest, std::vector<ManifestEntry> entries,
                    OnSymlink on_symlink = OnSymlink::kRefuse) const {
    ManifestWriter writer;
    std::string content;
    for (ManifestEntry& entry : entries) {
      entry.digest = Sha256::Of("new");
      entry.size = 3;
      if (entry.is_file()) content += "new";
      writer.Add(entry);
    }
    const std::string manifest = std::move(writer).Finish();
    return Unpack(dest, ArtifactKind::kTree, TreeDigest(Sha256::Of(manifest)), manifest + content,
                  on_symlink);
  }
};

TEST_F(UnpackTest, MakesEveryKindOfEntryAndTheFoldersAbove) {
  ASSERT_EQ(Outcome(Tree("up/t/", {{Type::kFolder, "a"},
                                   {Type::kFolder, "a/empty"},
                                   {Type::kExecutable, "a/run"},
                                   {.type = Type::kSymlink, .path = "b", .target = "/nowhere"},
                                   {Type::kFile, "\xff\n"}})),
            "ok");
  ASSERT_EQ(Outcome(Tree("up/bare", {})), "ok");
  ASSERT_EQ(Outcome(File("up/nothing", "")), "ok");
  EXPECT_EQ(Contents("up"), (Files{{"bare", "/"},
                                   {"nothing", ""},
                                   {"t", "/"},
                                   {"t/a", "/"},
                                   {"t/a/empty", "/"},
                                   {"t/a/run", "x new"},
                                   {"t/b", "-> /nowhere"},
                                   {"t/\xff\n", "new"}}));
}

TEST_F(UnpackTest, MergesIntoAFolderWithoutWritingThroughItsLinks) {
  Write("outside/file", "old");
  Write("t/kept", "old");
  Write("t/sub/changed", "old");
  fs::create_symlink("../outside", scratch_ / "t/a");
  fs::create_symlink("../outside/file", scratch_ / "t/b");
  fs::create_hard_link(scratch_ / "outside/file", scratch_ / "t/c");
  ASSERT_EQ(Outcome(Tree("t", {{Type::kFolder, "a"},
                               {Type::kFile, "a/file"},
                               {Type::kFile, "b"},
                               {Type::kFile, "c"},
                               {Type::kFolder, "sub"},
                               {Type::kFile, "sub/changed"}})),
            "ok");
  EXPECT_EQ(Contents("outside"), (Files{{"file", "old"}}));
  EXPECT_EQ(Contents("t"), (Files{{"a", "/"},
                                  {"a/file", "new"},
                                  {"b", "new"},
                                  {"c", "new"},
                                  {"kept", "old"},
                                  {"sub", "/"},
                                  {"sub/changed", "new"}}));
}

TEST_F(UnpackTest, NeverFollowsASymlinkAtTheDestination) {
  Write("outside/file", "old");
  fs::create_symlink("outside", scratch_ / "tree");
  fs::create_symlink("outside/file", scratch_ / "file");
  EXPECT_THAT(Outcome(Tree("tree", {{Type::kFile, "file"}})), Fails("invalid", "is a symlink"));
  EXPECT_THAT(Outcome(File("file", "new")), Fails("invalid", "is a symlink"));
  EXPECT_EQ(Outcome(Tree("tree", {{Type::kFile, "file"}}, OnSymlink::kReplace)), "ok");
  EXPECT_EQ(Outcome(File("file", "new", OnSymlink::kReplace)), "ok");
  EXPECT_EQ(Contents(""), (Files{{"file", "new"},
                                 {"outside", "/"},
                                 {"outside/file", "old"},
                                 {"tree", "/"},
                                 {"tree/file", "new"}}));
}

TEST_F(UnpackTest, ChangesNothingWhenAFileMeetsAFolder) {
  Write("t/a", "old");
  Write("t/z/precious", "old");
  const Files before = Contents("");
  EXPECT_THAT(Outcome(Tree("t", {{Type::kFile, "a"}, {Type::kFile, "z"}})),
              Fails("invalid", "t/z, which is a folder"));
  EXPECT_THAT(Outcome(Tree("t/a", {})), Fails("invalid", "t/a, which is a file"));
  EXPECT_THAT(Outcome(File("t", "new")), Fails("invalid", "names a folder"));
  EXPECT_THAT(Outcome(File("fresh/", "new")), Fails("invalid", "names a folder"));
  EXPECT_EQ(Contents(""), before);
}

TEST_F(UnpackTest, LeavesAFifoInPlace) {
  ASSERT_EQ(mkfifo((scratch_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(Outcome(File("pipe", "new")), Fails("invalid", "which is a FIFO"));
}

TEST_F(UnpackTest, ReplacesAFileAndKeepsItPrivateButNotSetuid) {
  Write("secret", "old", 04700);
  ASSERT_EQ(Outcome(File("secret", "new")), "ok");
  EXPECT_EQ(Read("secret"), "new");
  EXPECT_EQ(fs::status(scratch_ / "secret").permissions(), fs::perms::owner_all);
}

TEST_F(UnpackTest, LeavesNothingWhenTheStreamIsWrongAnywhere) {
  const Files files = {{"a", "first"}, {"b", ""}, {"c", "second"}};
  const Digest digest = TreeDigest(Sha256::Of(ManifestOf(files)));
  const std::string stream = StreamOf(files);
  for (size_t at = 0; at < stream.size(); ++at) {
    std::string flipped = stream;
    flipped[at] ^= 1;
    EXPECT_FALSE(Unpack("t", ArtifactKind::kTree, digest, flipped)) << at;
    EXPECT_FALSE(Unpack("t", ArtifactKind::kTree, digest, stream.substr(0, at))) << at;
  }
  EXPECT_FALSE(Unpack("t", ArtifactKind::kTree, digest, stream + "!"));
  EXPECT_FALSE(Unpack("t", ArtifactKind::kFile, digest, ManifestOf(files)));
  EXPECT_FALSE(Tree("t", {{Type::kFile, "../escaped"}}));
  EXPECT_FALSE(Tree(
      "t", {{.type = Type::kSymlink, .path = "a", .target = "../.."}, {Type::kFile, "a/escaped"}}));
  EXPECT_EQ(Contents(""), Files());
}

}  // namespace
}  // namespace bulkhead::artifact
