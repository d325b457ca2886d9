#include <sys/xattr.h>
#include <unistd.h>

#include <set>

#include "base/fs/copy.h"
#include "base/fs/files.h"
#include "base/fs/folder_sink.h"
#include "base/fs/layered_folder.h"
#include "base/fs/remove.h"
#include "base/units.h"
#include "tests/base/trees.h"

namespace bulkhead {
namespace {

namespace fs = std::filesystem;
using artifact::Fails;
using artifact::Files;
using artifact::Outcome;
using Layers = std::vector<fs::path>;

// What an overlay of the layers shows, in the form of ScratchTest::Contents.
Result<Files> Shown(const Layers& layers, TreeAccess access = {}) {
  Files shown;
  BH_ASSIGN(const LayeredFolder top, LayeredFolder::Open(layers, std::move(access)));
  BH_TRY(top.Walk([&](const LayeredFolder& in, const LayeredFolder::Entry& entry) -> Result<bool> {
    const std::string path = in.path() + entry.name;
    if (entry.is_folder()) shown[path] = "/";
    if (entry.is_symlink()) shown[path] = "-> " + *entry.ReadLink();
    if (entry.is_file()) {
      BH_ASSIGN(const Fd file, entry.OpenFile());
      BH_ASSIGN(shown[path], ReadAll(file.get(), kKiB));
    }
    return true;
  }));
  return shown;
}

std::string Naming(const std::string& path) { return "cannot copy " + path; }

// Root ignores modes, so these run as an ordinary user.
class Trees : public artifact::ScratchTest {
 protected:
  Trees() {
    constexpr uid_t kNobody = 65534;
    if (is_root_) BH_CHECK(chown(scratch_.c_str(), kNobody, kNobody) == 0 && seteuid(kNobody) == 0);
    Write("outside/file", "untouched");
  }
  ~Trees() override {
    EXPECT_EQ(Contents("outside"), (Files{{"file", "untouched"}}));
    EXPECT_EQ(Outcome(EmptyFolder(scratch_)), "ok");
    if (is_root_) BH_CHECK(seteuid(0) == 0);
  }

  fs::path At(const fs::path& name) const { return scratch_ / name; }
  mode_t ModeOf(const fs::path& name) const {
    return ModeAt(AT_FDCWD, At(name).c_str()) & ALLPERMS;
  }

  void Nest(const fs::path& name, size_t levels) const {
    Result<FolderSink> folder = FolderSink::Create(At(name));
    for (size_t i = 0; i < levels; ++i) folder = folder->AddFolder("a-level", 0700);
  }

  // Writes a random layer over `model`, and changes the model as an overlay would show it.
  void AddLayer(std::mt19937& random, const fs::path& layer, const std::string& prefix,
                Files& model) const {
    fs::create_directories(layer / prefix);
    for (const char* name : {"a", "a b", "b", "\xff"}) {
      const std::string path = prefix + name;
      const fs::path file = layer / path;
      const auto erase = [&] {
        std::erase_if(model, [&](const auto& entry) {
          return entry.first == path || entry.first.starts_with(path + '/');
        });
      };
      const uint32_t kind = random() % (prefix.size() < 6 ? 8 : 5);
      if (kind < 2) continue;
      if (kind < 6 || !model.contains(path) || model[path] != "/") erase();
      if (kind == 2) {
        Write(file, model[path] = std::to_string(random()));
      } else if (kind == 3) {
        const fs::path target = At(random() % 2 == 0 ? "outside" : "outside/file");
        fs::create_symlink(target, file);
        model[path] = "-> " + target.native();
      } else if (kind == 4) {
        ASSERT_EQ(mknod(file.c_str(), S_IFCHR, 0), 0);
      } else {
        model[path] = "/";
        AddLayer(random, layer, path + '/', model);
        if (kind == 5) BH_CHECK(setxattr(file.c_str(), kOpaqueAttribute, "y", 1, 0) == 0);
      }
    }
  }

  const bool is_root_ = geteuid() == 0;
};

TEST_F(Trees, RandomStacksReadCopyAndGoAsTheirModelSays) {
  for (uint32_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Files model;
    Layers layers;
    for (const char* name : {"work/0", "work/1", "work/2"}) {
      AddLayer(random, *layers.insert(layers.begin(), At(name)), "", model);
    }
    EXPECT_EQ(*Shown(layers), model);

    ASSERT_EQ(Outcome(CopyTree({.layers = layers, .changing = seed % 4, .beneath = Layers()},
                               At("work/all"))),
              "ok");
    EXPECT_EQ(Contents("work/all"), model);
    const TreeCopy upper_two{{layers[0], layers[1]}, seed % 3, Layers{layers[2]}};
    ASSERT_EQ(Outcome(CopyTree(upper_two, At("work/two"))), "ok");
    EXPECT_EQ(*Shown({At("work/two"), layers[2]}), model);

    // The lowest layer has symlinks to the outside where the copy has files and folders.
    ASSERT_EQ(Outcome(CopyInto(At("work/all"), layers[2], Naming)), "ok");
    const Files merged = *Shown({layers[2]}, {.is_sorted = false});
    EXPECT_THAT(merged, testing::IsSupersetOf(model));

    ASSERT_EQ(Outcome(RemoveTree(At("work"))), "ok");
    ASSERT_FALSE(fs::exists(At("work")));
  }
}

TEST_F(Trees, ASinkRefusesEveryNameThatLeavesItsFolder) {
  const FolderSink sink = *FolderSink::Create(At("to"), FolderSink::IfTaken::kReplace);
  for (const std::string& name :
       {std::string(), std::string("."), std::string(".."), std::string("../outside/file"),
        At("outside/new").native(), std::string("..\0x", 4)}) {
    EXPECT_FALSE(sink.AddFolder(name, 0700)) << name;
    EXPECT_FALSE(sink.AddFile(name, 0600)) << name;
    EXPECT_FALSE(sink.AddSymlink(name, "x")) << name;
    EXPECT_FALSE(sink.AddNode(name, S_IFIFO)) << name;
    EXPECT_FALSE(sink.SetAttributesOf(name, {.mode = 0})) << name;
  }
}

TEST_F(Trees, ASinkThatDoesNotReplaceFailsAtASymlink) {
  const FolderSink sink = *FolderSink::Create(At("to"));
  ASSERT_TRUE(sink.AddSymlink("folder", At("outside")));
  ASSERT_TRUE(sink.AddSymlink("file", At("outside/file")));
  EXPECT_THAT(Outcome(sink.AddFolder("folder", 0700)),
              Fails("failed", "create folder: File exists"));
  EXPECT_THAT(Outcome(sink.AddFile("file", 0600)), Fails("failed", "create file: File exists"));
}

TEST_F(Trees, WhatIsClosedIsReadAndClosedAgain) {
  Write("from/closed/file", "inside", 0);
  chmod(At("from/closed").c_str(), 0);
  const Files all = {{"closed", "/"}, {"closed/file", "inside"}};
  EXPECT_EQ(*Shown({At("from")}), all);
  ASSERT_TRUE(CopyTree({.layers = {At("from")}, .changing = 1}, At("to")));
  EXPECT_EQ(*Shown({At("to")}), all);
  EXPECT_EQ(ModeOf("from/closed"), 0);
  EXPECT_EQ(ModeOf("to/closed"), 0);

  EXPECT_THAT(Outcome(Shown({At("from")}, {.opens_closed = false, .shown = "from/"})),
              Fails("failed", "cannot open from/closed: Permission denied"));
  EXPECT_EQ(*Shown({At("from")}, {.opens_closed = false, .skips = TreeAccess::Skips::kUnreadable}),
            (Files{{"closed", "/"}}));

  EXPECT_EQ(*Shown({At("from")}, {.closes_again = false}), all);
  EXPECT_EQ(ModeOf("from/closed"), 0500);
}

TEST_F(Trees, AFolderThatAnotherReaderClosesAgainIsNotTakenForEmpty) {
  Write("from/closed/file", "inside");
  const LayeredFolder folder =
      *LayeredFolder::Open({At("from/closed")}, {.skips = TreeAccess::Skips::kForbidden});
  const LayeredFolder::Entry file = **folder.Find("file");
  chmod(At("from/closed").c_str(), 0);
  EXPECT_THAT(Outcome(folder.Names()), Fails("failed", "denied"));
  EXPECT_THAT(Outcome(folder.Find("file")), Fails("failed", "denied"));
  EXPECT_THAT(Outcome(file.OpenFile()), Fails("failed", "denied"));
}

TEST_F(Trees, AFolderThatCannotBeSearchedIsNotTakenForEmpty) {
  Write("from/listed/file", "inside");
  chmod(At("from/listed").c_str(), 0400);
  EXPECT_THAT(Outcome(Shown({At("from")}, {.opens_closed = false})), Fails("failed", "denied"));
}

TEST_F(Trees, ReadingHasABoundOnDepthAndRemovalHasNone) {
  Nest("deepest", kDeepestFolder);
  EXPECT_EQ(Shown({At("deepest")})->size(), kDeepestFolder);
  Nest("deeper", 600);  // Longer than PATH_MAX, too.
  EXPECT_THAT(Outcome(Shown({At("deeper")})), Fails("too_large", "nested over 256 deep"));
  EXPECT_EQ(Shown({At("deeper")}, {.deepest = 600})->size(), 600);
  EXPECT_EQ(Outcome(RemoveTree(At("deeper"))), "ok");
  EXPECT_FALSE(fs::exists(At("deeper")));
  EXPECT_EQ(Outcome(RemoveTree(At("deeper"))), "ok");
}

TEST_F(Trees, EntriesThatChangeUnderfootLeadNowhere) {
  for (const char* name : {"from/fifo", "from/folder/file", "from/link"}) Write(name, "old");
  const LayeredFolder top = *LayeredFolder::Open({At("from")});
  const LayeredFolder::Entry fifo = **top.Find("fifo");
  const LayeredFolder::Entry link = **top.Find("link");
  ASSERT_TRUE(EmptyFolder(At("from")));
  mkfifo(At("from/fifo").c_str(), 0600);
  fs::create_symlink(At("outside"), At("from/folder"));
  fs::create_symlink(At("outside/file"), At("from/link"));
  EXPECT_THAT(Outcome(fifo.OpenFile()), Fails("not_found", "went away"));
  EXPECT_THAT(Outcome(link.OpenFile()), Fails("not_found", "went away"));
  EXPECT_FALSE(top.Enter("folder")->exists());
}

TEST_F(Trees, TheWalkOfARemovalStopsIfItsFolderIsMovedOut) {
  Write("from/a/b/file", "");
  fs::create_directory(At("elsewhere"));
  const auto move = [&](int /*folder*/, const char* /*name*/, bool is_folder) {
    if (!is_folder) fs::rename(At("from/a/b"), At("elsewhere/b"));
    return Result<void>();
  };
  EXPECT_THAT(Outcome(WalkBottomUp(At("from"), move)), Fails("failed", "moved meanwhile"));
}

TEST_F(Trees, ACopyKeepsHolesHardLinksAndTimesAndSharesWhatIsUnchanged) {
  Write("from/one", "shared", 0640);
  fs::create_hard_link(At("from/one"), At("from/two"));
  Write("from/sparse", "start");
  fs::resize_file(At("from/sparse"), kGiB);
  EXPECT_LT(*CopyTree({.layers = {At("from")}, .changing = 1}, At("first")), kMiB);
  EXPECT_EQ(fs::file_size(At("first/sparse")), kGiB);
  EXPECT_TRUE(fs::equivalent(At("first/one"), At("first/two")));
  EXPECT_FALSE(fs::equivalent(At("first/one"), At("from/one")));
  EXPECT_EQ(ModeOf("first/one"), 0640);
  EXPECT_TRUE(fs::last_write_time(At("first/one")) == fs::last_write_time(At("from/one")));

  const TreeCopy again{.layers = {At("from")}, .changing = 1, .earlier = {At("first")}};
  EXPECT_EQ(*CopyTree(again, At("second")), 0);
  EXPECT_TRUE(fs::equivalent(At("first/sparse"), At("second/sparse")));
}

TEST_F(Trees, AFailedCopyNamesItsEntry) {
  Write("from/file", "");
  fs::create_directory(At("to"));
  chmod(At("to").c_str(), 0500);
  EXPECT_EQ(Outcome(CopyInto(At("from"), At("to"), Naming)),
            "failed: cannot copy file: Permission denied");
}

}  // namespace
}  // namespace bulkhead
