
#include "agentlink/artifact/unpack.h"
#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class SymlinkCheckTest : public ScratchTest {
 protected:
  // A tree of symlinks by their targets, and of folders, whose target is empty.
  using Targets = std::map<fs::path, std::string>;

  // Gives the paths of the symlinks that were left out.
  std::vector<std::string> Fetch(const Targets& tree) const {
    ManifestWriter writer;
    for (const auto& [path, target] : tree) {
      writer.Add(
          {.type = target.empty() ? ManifestEntry::Type::kFolder : ManifestEntry::Type::kSymlink,
           .path = path,
           .target = target});
    }
    const std::string manifest = std::move(writer).Finish();
    const auto kind = wire::ArtifactKind::kTree;
    const auto stage =
        *StagingFolder::For(scratch_ / "dest", kind, StagingFolder::OnSymlink::kRefuse);
    std::vector<std::string> left_out;
    const auto note = [&](const LeftOutSymlink& symlink) { left_out.push_back(symlink.path); };
    ArtifactUnpacker unpacker(*stage, TreeDigest(Sha256::Of(manifest)), kind, manifest.size(),
                              /*executable=*/false, {.on_left_out = note});
    EXPECT_EQ(Outcome(unpacker.Write(manifest)), "ok");
    EXPECT_EQ(Outcome(unpacker.Finish()), "ok");
    return left_out;
  }
};

TEST_F(SymlinkCheckTest, KeepsThoseThatStayInside) {
  EXPECT_THAT(Fetch({{"a", ""},
                     {"a/b", ""},
                     {"a/b/up", "../../a/./b//"},
                     {"across", "a/b/../../dangling"},
                     {"chain", "top/top/a/b/up"},
                     {"dangling", "no/such/file"},
                     {"dots", "..."},
                     {"loop", "loop"},
                     {"top", "."}}),
              IsEmpty());
  EXPECT_EQ(Contents("dest").at("a/b/up"), "-> ../../a/./b//");
}

TEST_F(SymlinkCheckTest, LeavesOutEveryWayOut) {
  EXPECT_THAT(Fetch({{"a", ""},
                     {"a/top", ".."},
                     {"a/up", "../.."},
                     {"absolute", "/etc"},
                     {"back", "../dest/a"},
                     {"chain", "absolute/passwd"},
                     {"through", "a/top/.."}}),
              ElementsAre("a/up", "absolute", "back", "chain", "through"));
  EXPECT_EQ(Contents("dest"), (Files{{"a", "/"}, {"a/top", "-> .."}}));
}

TEST_F(SymlinkCheckTest, FollowsThoseThatAreAlreadyThere) {
  Write("dest/real/file", "");
  fs::create_symlink("/etc", scratch_ / "dest/etc");
  fs::create_symlink("/etc", scratch_ / "dest/replaced");
  fs::create_symlink("real", scratch_ / "dest/near");
  EXPECT_THAT(Fetch({{"a", "etc/passwd"},
                     {"b", "near/file"},
                     {"c", "real/../near"},
                     {"d", "replaced/passwd"},
                     {"replaced", ""}}),
              ElementsAre("a"));
}

TEST_F(SymlinkCheckTest, NoSeriesOfFetchesMakesOneThatLeadsOutside) {
  const std::vector<std::string> names = {"a", "b", "d", "d", "..", "..", "."};
  const fs::path dest = fs::canonical(scratch_) / "dest";
  size_t followed = 0;
  for (uint32_t seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    fs::remove_all(dest);
    for (int fetch = 0; fetch < 4; ++fetch) {
      Targets tree = {{"d", ""}};
      for (const char* path : {"a", "b", "d/a", "d/b"}) {
        fs::path target;
        for (uint32_t count = random() % 4; count > 0; --count) target /= names[random() % 7];
        if (!target.empty()) tree[path] = target;
      }
      Fetch(tree);
      for (const auto& entry : fs::recursive_directory_iterator(dest)) {
        std::error_code dangles;
        const fs::path real = fs::canonical(entry, dangles);
        if (dangles || !entry.is_symlink()) continue;
        ++followed;
        ASSERT_NE(*real.lexically_relative(dest).begin(), "..") << seed << ": " << entry;
      }
    }
  }
  EXPECT_GT(followed, 300);
}

}  // namespace
}  // namespace bulkhead::artifact
