#include "base/text.h"

#include <gmock/gmock.h>

#include "agentlink/cli/json_outline.h"

namespace bulkhead::cli {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

TEST(Text, IsCutBetweenCharactersAndNoShorterThanThatNeeds) {
  const std::string text = "aé€😀😀€éa";
  for (size_t size = 0; size <= text.size() + 1; ++size) {
    for (const std::string_view part : {FirstBytes(text, size), LastBytes(text, size)}) {
      EXPECT_TRUE(IsUtf8(part)) << size;
      EXPECT_LE(part.size(), size);
      EXPECT_GT(part.size() + 4, size);
    }
  }
}

TEST(Text, ThatIsBinaryIsStillShown) {
  EXPECT_EQ(Excerpt(std::string(100, '\x80'), 2), R"(\x80\x80...)");
}

TEST(JsonOutline, FindsOnlyTheOutermostMember) {
  EXPECT_EQ(JsonMember(R"( {"a": {"id": 1}, "b": "\\\", \"id\": 2", "id" : 3 } )", "id"), "3");
  EXPECT_EQ(JsonMember(R"({"id": "x", "cut": "sho)", "id"), R"("x")");
  for (const char* text : {R"({"id": 12)", R"({"ids": 1})", R"([{"id": 1}])", "", "{", "}"}) {
    EXPECT_EQ(JsonMember(text, "id"), std::nullopt) << text;
  }
}

TEST(JsonOutline, SplitsOnlyAWholeArray) {
  EXPECT_THAT(JsonItems(R"([1, [2, 3], "]"])"), Optional(ElementsAre("1", "[2, 3]", R"("]")")));
  EXPECT_THAT(JsonItems("[ ]"), Optional(IsEmpty()));
  for (const char* text : {"[1", "[1] [2]", "[[1]", "{}"}) {
    EXPECT_EQ(JsonItems(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace bulkhead::cli
