#include "broker/sandboxes/imports/workspace.h"

#include "base/text.h"
#include "tests/broker/sandboxes/imports/scratch.h"

namespace bulkhead::imports {
namespace {

using testing::HasSubstr;
using testing::Not;
using Patterns = std::vector<std::string>;

class WorkspaceTest : public ImportTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Sh(R"(
      git init -q -b main repo; cd repo; mkdir -p src build/keep data empty
      printf 'build/\n*.log\n.env\n' > .gitignore; echo private > .git/info/exclude
      touch src/main.c src/tracked.log build/keep/tracked data/big data/small
      touch -d 2001-02-03 src/main.c
      git add -f .; git commit -qm first
      touch new src/a.log build/out build/keep/out build/.env .env private; mkfifo pipe)"));
  }

  std::string Copy(const char* from, Patterns exclude = {}, Patterns include = {}) const {
    return Outcome(
        SnapshotWorkspace({scratch_ / from, std::move(exclude), std::move(include)}, NewJob()));
  }

  // What the copy holds, but for the contents of its .git folders.
  std::string Copied() const {
    std::vector<std::string> names;
    for (const auto& [name, content] : Contents("out")) {
      if (name.find(".git/") == std::string::npos) names.push_back(name);
    }
    return Join(names, " ");
  }

  std::string Key() const { return *WorkspaceKey({scratch_ / "repo"}, scratch_ / "home"); }
};

TEST_F(WorkspaceTest, HasWhatGitDoesNotIgnoreAndAllThatItTracks) {
  ASSERT_EQ(Copy("repo"), "ok");
  EXPECT_EQ(Copied(),
            ".git .gitignore build build/keep build/keep/tracked data data/big data/small empty "
            "new src src/main.c src/tracked.log");
  EXPECT_EQ(Status("out/src/main.c").st_mtime, Status("repo/src/main.c").st_mtime);
  // diff-files goes by the index's record of each file, and reads none.
  EXPECT_TRUE(Sh(R"sh(cd out; git diff-files --quiet; git fsck --no-progress
                      test "$(git status --short)" = '?? new')sh"));
}

TEST_F(WorkspaceTest, TheDeepestOfExcludeAndIncludeCounts) {
  ASSERT_EQ(Copy("repo", {"data", "./src/*.c", ".git", "build/keep", "e*"}, {"data/small", ".env"}),
            "ok");
  EXPECT_EQ(Copied(), ".env .gitignore build build/.env data data/small new src src/tracked.log");
  ASSERT_EQ(Copy("repo", {"/*", "build/keep"}, {"build"}), "ok");
  EXPECT_EQ(Copied(), "build build/.env build/out");
  ASSERT_EQ(Copy("repo", {"*"}, {"**/out"}), "ok");
  EXPECT_EQ(Copied(), "build build/keep build/keep/out build/out");
}

TEST_F(WorkspaceTest, APartOfARepositoryHasItsRulesAndNoHistory) {
  ASSERT_EQ(Copy("repo/src"), "ok");
  EXPECT_EQ(Copied(), "main.c tracked.log");
  ASSERT_TRUE(Sh("cd repo; echo '*' > .gitignore; mkdir apart; touch apart/file"));
  ASSERT_EQ(Copy("repo/apart"), "ok");
  EXPECT_EQ(Copied(), "file");
}

TEST_F(WorkspaceTest, NeverHasTheBrokersHome) {
  Write("home/secrets", "key");
  ASSERT_TRUE(Sh("mkdir project; mv home project/state; ln -s project/state home"));
  ASSERT_EQ(Copy("project", {}, {"state"}), "ok");
  EXPECT_EQ(Copied(), "");
  EXPECT_THAT(Copy("home"), Fails("invalid", "$BULKHEAD_HOME"));
}

TEST_F(WorkspaceTest, CarriesNoCredentialsAndRunsNothing) {
  ASSERT_TRUE(Sh(R"(cd repo
    git remote add origin https://me:SECRET@host.invalid/a.git?token=SECRET
    git remote add other 'ssh://git:SECRET@host.invalid/"b"'
    git config branch.main.remote https://SECRET@host.invalid/a.git
    git config http.extraheader 'Authorization: SECRET'; git config credential.helper '!echo SECRET'
    git config url.https://SECRET@host.invalid/.insteadOf x; git config user.name 'A # B'
    git config core.fsmonitor "touch $HOME/ran"
    echo SECRET | tee .git/FETCH_HEAD .git/hooks/pre-push .git/logs/HEAD ../key > .git/credentials
    ln -s ../../key .git/MERGE_MSG; echo "$HOME" > .git/objects/info/alternates)"));
  ASSERT_EQ(Copy("repo"), "ok");
  for (const auto& [name, content] : Contents("out"))
    EXPECT_THAT(content, Not(HasSubstr("SECRET"))) << name;
  EXPECT_TRUE(Sh(R"sh(test ! -e ran; cd out; test "$(git config user.name)" = 'A # B'
    test "$(git remote get-url origin)" = https://host.invalid/a.git
    test "$(git remote get-url other)" = 'ssh://git@host.invalid/"b"')sh"));
}

TEST_F(WorkspaceTest, WorktreesSubmodulesAndSharedClonesStandAlone) {
  ASSERT_TRUE(Sh(R"(
    git clone -q --shared repo shared; cd shared; git worktree add -q -b side ../linked; cd ../linked
    git -c protocol.file.allow=always submodule -q add "$HOME/repo" sub; git commit -qm second
    git update-index --split-index; touch sub/a.log)"));
  ASSERT_EQ(Copy("linked"), "ok");
  EXPECT_TRUE(Sh(R"sh(mv repo repo-away; mv shared shared-away; cd out
    test "$(git branch --show-current) $(git rev-list --count HEAD)" = 'side 2'
    git fsck --no-progress; git -C sub fsck --no-progress; changes=$(git status --short)
    test -z "$changes"; test -e sub/src/tracked.log; test ! -e sub/a.log)sh"));
  EXPECT_THAT(Copy("linked"), Fails("invalid", "git worktree repair"));
  EXPECT_EQ(Copy("linked", {".git"}), "ok");
}

TEST_F(WorkspaceTest, ItsKeyFollowsWhatIsCopied) {
  std::string key = Key();
  ASSERT_TRUE(Sh("cd repo; echo more > build/out; touch b.log"));
  EXPECT_EQ(Key(), key);
  for (const char* change : {"echo a > new", "chmod +x new", "mv new renamed", "git tag v1",
                             "git config user.name B", "rmdir empty"}) {
    ASSERT_TRUE(Sh(Format("cd repo; {}", change)));
    const std::string next = Key();
    EXPECT_NE(std::exchange(key, next), next) << change;
  }
}

TEST_F(WorkspaceTest, RefusesWhatIsTooLargeBeforeCopyingAny) {
  Write("repo/data/big", std::string(kMiB, 'x'));
  ImportJob job = NewJob();
  job.max_size = kMiB;
  EXPECT_THAT(Outcome(SnapshotWorkspace({scratch_ / "repo"}, job)), Fails("too_large", "exclude"));
  EXPECT_FALSE(fs::exists(job.into));
  EXPECT_EQ(Outcome(SnapshotWorkspace({scratch_ / "repo", {"big"}}, job)), "ok");
}

}  // namespace
}  // namespace bulkhead::imports
