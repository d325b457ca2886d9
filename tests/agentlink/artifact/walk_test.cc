#include "agentlink/artifact/walk.h"

#include <sys/stat.h>

#include <set>

#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

using testing::ElementsAre;
using Paths = std::set<std::string>;

class WalkTest : public ScratchTest {
 protected:
  Result<std::string> ManifestAt(const fs::path& name, const PutOptions& options = {}) const {
    return Walk(Open(scratch_ / name, O_RDONLY)->get(), scratch_ / name, options);
  }

  // All but the folders.
  Paths Kept(const fs::path& name, const PutOptions& options) const {
    const std::string manifest = *ManifestAt(name, options);
    std::string_view unread = manifest;
    Paths paths;
    for (ManifestReader reader; const std::optional<ManifestEntry> entry = *reader.Next(unread);) {
      if (entry->type != ManifestEntry::Type::kFolder) paths.insert(entry->path);
    }
    return paths;
  }

  // What git prints when run in the scratch folder, with none of the user's settings.
  std::string Git(const std::string& arguments) const {
    const std::string command =
        Format("cd '{}' && env -i PATH=\"$PATH\" GIT_CONFIG_NOSYSTEM=1 git {} > git.out",
               scratch_.native(), arguments);
    BH_CHECK(std::system(command.c_str()) == 0);  // NOLINT
    return Read("git.out");
  }

  void AddRandomCase(std::mt19937& random, const fs::path& folder, int depth) const {
    const std::vector<std::string> names = {"a",  "b",  "ab", "a.o", ".o", "A1",
                                            "a ", "#a", "!a", "[a",  "*"};
    std::string patterns;
    for (size_t lines = random() % 6; lines > 0; --lines) patterns += RandomPattern(random);
    Write(folder / ".gitignore", patterns);
    for (const std::string& name : names) {
      const size_t roll = random() % 8;
      if (roll < 3 && name.size() < 3 && name[0] >= 'a' && depth < 3) {
        AddRandomCase(random, folder / name, depth + 1);
      } else if (roll < 5) {
        Write(folder / name, "");
      } else if (roll == 5) {
        fs::create_symlink(".", scratch_ / folder / name);
      }
    }
  }

  static std::string RandomPattern(std::mt19937& random) {
    const auto pick = [&](const std::vector<std::string>& from) {
      return from[random() % from.size()];
    };
    const std::vector<std::string> parts = {"a",
                                            "b",
                                            "ab",
                                            "*",
                                            "**",
                                            "**",
                                            "***",
                                            "*.o",
                                            "a*",
                                            "?",
                                            "??",
                                            "*b",
                                            "[ab]",
                                            "[!a]",
                                            "[^a]*",
                                            "[a-c]b",
                                            "[]a]",
                                            "[a",
                                            "\\[a",
                                            "\\*",
                                            "\\#a",
                                            "#a",
                                            "\\!a",
                                            "a\\ ",
                                            "a\\",
                                            "**b",
                                            "[a/]",
                                            "",
                                            "[[:upper:]][[:digit:]]"};
    std::string pattern = pick({"", "", "!"}) + pick({"", "", "", "/"}) + pick(parts);
    while (random() % 5 < 2) pattern += "/" + pick(parts);
    return pattern + pick({"", "", "", "/"}) + pick({"\n", "\n", "\n", "  \n", "\r\n"});
  }
};

TEST_F(WalkTest, NamesATreeByItsContentAlone) {
  Write("one/b", "2", 0600);
  Write("one/a", "1", 0444);
  Write("two/a", "1", 0666);
  Write("two/b", "2");
  EXPECT_EQ(*ManifestAt("one"), ManifestOf({{"a", "1"}, {"b", "2"}}));
  EXPECT_EQ(*ManifestAt("one"), *ManifestAt("two"));
  Write("two/b", "2", 0700);
  EXPECT_NE(*ManifestAt("one"), *ManifestAt("two"));
}

TEST_F(WalkTest, RefusesAFifoOrASocketByNameUnlessExcluded) {
  Write("t/sub/file", "");
  ASSERT_EQ(mkfifo((scratch_ / "t/sub/pipe\x1b").c_str(), 0600), 0);
  ASSERT_TRUE(ListenUnix(scratch_ / "t/sub/sock", 0600));
  EXPECT_THAT(Outcome(ManifestAt("t")), Fails("invalid", "t/sub/pipe\\x1b is a FIFO"));
  EXPECT_THAT(Outcome(ManifestAt("t", {{"pipe*"}})), Fails("invalid", "t/sub/sock is a socket"));
  EXPECT_THAT(Kept("t", {{"pipe*", "sock"}}), ElementsAre("sub/file"));
}

TEST_F(WalkTest, ExcludesByNameAtAnyDepthOrByPathFromTheTop) {
  for (const char* name : {"a.log", "data/x", "src/b.log", "src/data/y", "src/keep.log", "#x"}) {
    Write(fs::path("t") / name, "");
  }
  EXPECT_THAT(Kept("t", {{"*.log", "!keep.log", "data", "#*"}}), ElementsAre("src/keep.log"));
  EXPECT_THAT(Kept("t", {{"./data", "src/*.log"}}), ElementsAre("#x", "a.log", "src/data/y"));
}

TEST_F(WalkTest, KeepsDotGitWholeAndStartsAfreshInANestedRepository) {
  Write("t/.gitignore", "\xef\xbb\xbf*.o\n.git\n");
  for (const char* name : {"a.o", ".git/b.o", "inner/.git/HEAD", "inner/c.o"}) {
    Write(fs::path("t") / name, "");
  }
  EXPECT_THAT(Kept("t", {.gitignore = true}),
              ElementsAre(".git/b.o", ".gitignore", "inner/.git/HEAD", "inner/c.o"));
  EXPECT_TRUE(Kept("t", {}).contains("a.o"));
}

TEST_F(WalkTest, AppliesTheRulesOfTheRepositoryAroundAFolder) {
  Write(".gitignore", "*.c\n");  // Outside the repository.
  Write("repo/.git/info/exclude", "*.swp\n");
  Write("repo/.gitignore", "*.o\n/src/made\n/top\n");
  for (const char* name : {"a.c", "a.o", "a.swp", "made", "top"}) {
    Write(fs::path("repo/src") / name, "");
  }
  EXPECT_THAT(Kept("repo/src", {.gitignore = true}), ElementsAre("a.c", "top"));
}

TEST_F(WalkTest, IgnoresWhatGitIgnores) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    AddRandomCase(random, Format("repo/seed{}", seed), 0);
  }
  Git("init -q repo");
  const std::string listed = Git("-C repo ls-files -z --others --exclude-standard");
  Paths ours = Kept("repo", {.exclude = {"/.git"}, .gitignore = true});
  EXPECT_LT(ours.size(), Kept("repo", {{"/.git"}}).size() * 9 / 10);
  Paths only_git;
  for (size_t at = 0; at < listed.size(); at = listed.find('\0', at) + 1) {
    if (ours.erase(&listed[at]) == 0) only_git.insert(&listed[at]);
  }
  EXPECT_EQ(ours, Paths());
  EXPECT_EQ(only_git, Paths());
}

}  // namespace
}  // namespace bulkhead::artifact
