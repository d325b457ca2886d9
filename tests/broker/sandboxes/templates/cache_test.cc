#include "broker/sandboxes/templates/cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/fd.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/wire/codec.h"

namespace bulkhead::templates {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Caching : public testing::Test {
 protected:
  ~Caching() override { EXPECT_TRUE(RemoveTree(folder_)); }

  // Of size 10, with the key `layers[0]`.
  void Add(const std::string& name, const std::vector<std::string>& layers) {
    const sandbox::Layer layer{folder_ / "drafts/one/layer"};
    fs::create_directories(layer.folder);
    const CacheEntry entry{.names = {name}, .size = 10, .root = {layers}};
    ASSERT_TRUE(ReplaceFile(layer.folder / "entry", wire::Encode(entry), false));
    ASSERT_TRUE(cache_.Add(layer, entry));
  }

  fs::path folder_ = fs::temp_directory_path() / ("bulkhead-test-" + RandomHex(8));
  Cache cache_{folder_};
};

TEST_F(Caching, TheLeastRecentlyUsedGoFirstAndNoMoreThanNeeded) {
  for (const char* key : {"a", "b", "c"}) Add(key, {key});
  cache_.NoteUse("a", "a");
  EXPECT_THAT(cache_.ChooseOldest(30, {}), IsEmpty());
  EXPECT_THAT(cache_.ChooseOldest(29, {}), ElementsAre("b"));
  EXPECT_THAT(Cache(folder_).ChooseOldest(10, {}), ElementsAre("b", "c"));
}

TEST_F(Caching, WhatIsUsedOrHeldStays) {
  for (const char* key : {"a", "b", "c"}) Add(key, {key});
  Cache::Hold hold = cache_.Keep({"b"});
  EXPECT_THAT(cache_.ChooseOldest(0, {{"a", {"team"}}}), ElementsAre("c"));
  EXPECT_EQ(cache_.ChooseNamed({"b"}, false, {}).error().code, Code::kConflict);
  hold.reset();
  EXPECT_THAT(*cache_.ChooseNamed({}, true, {{"a", {"team"}}}), ElementsAre("b", "c"));
}

TEST_F(Caching, ABaseNeverGoesBeforeWhatStandsOnIt) {
  Add("image", {"base"});
  Add("python", {"top", "base"});
  EXPECT_THAT(cache_.ChooseOldest(10, {}), ElementsAre("top"));
  EXPECT_THAT(cache_.ChooseOldest(0, {{"top", {"team"}}}), IsEmpty());
  EXPECT_THAT(*cache_.ChooseNamed({"image"}, false, {}), ElementsAre("top", "base"));
}

TEST_F(Caching, ALayerIsFoundByAnyOfItsNamesOrByItsKey) {
  Add("python", {"abcd01"});
  Add("node", {"abcd02"});
  cache_.NoteUse("abcd01", "snake");
  const Cache reopened(folder_);
  for (const char* name : {"python", "snake", "abcd01"}) {
    EXPECT_THAT(*reopened.ChooseNamed({name}, false, {}), ElementsAre("abcd01"));
  }
  EXPECT_THAT(reopened.ChooseNamed({"abcd"}, false, {}).error().message, HasSubstr("several"));
  EXPECT_THAT(reopened.ChooseNamed({"nod"}, false, {}).error().message, HasSubstr("mean node"));
}

TEST_F(Caching, ADamagedEntryIsMadeAgain) {
  fs::create_directories(folder_ / "a/root");
  ASSERT_TRUE(ReplaceFile(folder_ / "a/entry", "\xc1", false));
  EXPECT_EQ(Cache(folder_).Find("a"), nullptr);
  Add("python", {"a"});
  EXPECT_NE(Cache(folder_).Find("a"), nullptr);
}

}  // namespace
}  // namespace bulkhead::templates
