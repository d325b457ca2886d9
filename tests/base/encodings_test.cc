#include "base/encodings.h"

#include <gtest/gtest.h>

#include "base/text.h"

namespace bulkhead {
namespace {

TEST(Encodings, RoundTripEveryByteAtEveryLength) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes += static_cast<char>(byte);
    EXPECT_EQ(FromBase64(ToBase64(bytes)), bytes);
    EXPECT_EQ(PercentDecode(PercentEncode(bytes), ' '), bytes);
  }
  EXPECT_EQ(ToBase64("foob"), "Zm9vYg==");
  EXPECT_EQ(PercentEncode("a/b c~", "/"), "a/b%20c%7E");
}

TEST(Encodings, RefuseWhatIsMalformed) {
  for (const char* text : {"*", "Zm9vY", "Zm=9v"}) EXPECT_FALSE(FromBase64(text)) << text;
  for (const char* text : {"%", "%4", "%-1", "%4g"}) EXPECT_FALSE(PercentDecode(text)) << text;
}

TEST(QuoteJson, KeepsTextReadableUnlessItCouldDriveATerminal) {
  EXPECT_EQ(QuoteJson("é\"\\\n\t\x01"), R"("é\"\\\n\t\u0001")");
  EXPECT_EQ(QuoteJson("é😀\xc2\x9b"), R"("\u00e9\ud83d\ude00\u009b")");
}

TEST(QuoteJson, ReplacesOrKeepsStrayBytes) {
  EXPECT_EQ(QuoteJson("\xff|\xe2\x82"), "\"\xef\xbf\xbd|\xef\xbf\xbd\"");
  EXPECT_EQ(QuoteJson("\xff|\xe2\x82", StrayBytes::kKeep), "\"\xff|\xe2\x82\"");
}

}  // namespace
}  // namespace bulkhead
