#include "protocol/wire/msgpack.h"

#include <gmock/gmock.h>

#include "tests/protocol/random_values.h"

namespace bulkhead::wire {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

// Writes the tokens that the reader gives, so the copy is exact only if each was read exactly.
std::string CopyTokens(std::string_view packed) {
  std::string copy;
  Writer writer(copy);
  Reader reader(packed);
  while (const std::optional<Token> token = reader.Next()) {
    if (token->type == Token::Type::kNil) writer.Nil();
    if (token->type == Token::Type::kBool) writer.Bool(token->number != 0);
    if (token->type == Token::Type::kUint) writer.Uint(token->number);
    if (token->type == Token::Type::kInt) writer.Int(static_cast<int64_t>(token->number));
    if (token->type == Token::Type::kFloat) writer.Float(token->real);
    if (token->type == Token::Type::kStr) writer.Str(token->bytes);
    if (token->type == Token::Type::kBin) writer.Bin(token->bytes);
    if (token->type == Token::Type::kArray) writer.Array(token->number);
    if (token->type == Token::Type::kMap) writer.Map(token->number);
  }
  return copy;
}

TEST(MessagePack, ReadsWhatTheLibraryWrites) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const std::string packed = RandomValues(seed).Packed(3);
    ASSERT_EQ(CopyTokens(packed), packed) << "seed " << seed;
    ASSERT_TRUE(CheckValue(packed, 3)) << "seed " << seed;
    const std::string followed = packed + "\xc0";
    Reader reader(followed);
    ASSERT_EQ(reader.Skip(), packed) << "seed " << seed;
    ASSERT_EQ(reader.rest(), "\xc0");
  }
}

TEST(MessagePack, ReadsEncodingsThatAreWiderThanNeeded) {
  EXPECT_EQ(CopyTokens("\xd3\0\0\0\0\0\0\0\x05"s), "\x05");
  EXPECT_EQ(CopyTokens("\xd1\xff\xff"), "\xff");
  EXPECT_EQ(CopyTokens("\xdb\0\0\0\x01x"s), "\xa1x");
  EXPECT_EQ(CopyTokens("\xdd\0\0\0\x01\xc3"s), "\x91\xc3");
  EXPECT_EQ(Reader("\xca\x3f\xc0\0\0"s).Next()->real, 1.5);
}

TEST(MessagePack, RefusesEveryValueThatIsCutShort) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const std::string packed = RandomValues(seed).Packed(1);
    for (size_t size = 0; size < packed.size(); ++size) {
      const std::string start = packed.substr(0, size);
      ASSERT_FALSE(Reader(start).Skip()) << "seed " << seed << ", size " << size;
      ASSERT_FALSE(CheckValue(start, 1)) << "seed " << seed << ", size " << size;
    }
  }
}

TEST(MessagePack, BelievesNoSizeThatTheBytesCannotHold) {
  for (const char tag : {'\xc6', '\xc9', '\xdb', '\xdd', '\xdf'}) {
    EXPECT_FALSE(Reader(tag + "\xff\xff\xff\xff...."s).Next());
  }
}

TEST(MessagePack, NextStringAgreesWithNextOnAnyBytes) {
  RandomValues random(1);
  for (int i = 0; i < 20'000; ++i) {
    const std::string bytes = random.Binary(40);
    const std::optional<Token> token = Reader(bytes).Next();
    std::string_view text;
    ASSERT_EQ(Reader(bytes).NextString(text), token && token->type == Token::Type::kStr);
    ASSERT_TRUE(text.empty() || text == token->bytes);
  }
}

TEST(CheckValue, AllowsNestingUpToItsBound) {
  const std::string nested = std::string(8, '\x91') + "\xc0";
  EXPECT_TRUE(CheckValue(nested, 8));
  EXPECT_EQ(CheckValue(nested, 7).error().code, Code::kTooLarge);
  // Neither walk recurses as deep as the value goes.
  const std::string deep = std::string(1'000'000, '\x91') + "\xc0";
  EXPECT_EQ(Reader(deep).Skip(), deep);
  EXPECT_EQ(CheckValue(deep, 64).error().code, Code::kTooLarge);
}

TEST(CheckValue, RefusesWhatSomeClientCouldNotDecode) {
  const auto refusal = [](std::string_view packed) {
    return CheckValue(packed, 8).error().message;
  };
  EXPECT_THAT(refusal("\xa1\xff"), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(refusal("\x81\x01\x01"), HasSubstr("keys must be strings"));
  EXPECT_THAT(refusal("\x81\xa9__proto__\x01"), HasSubstr("__proto__"));
  EXPECT_THAT(refusal("\xd4\x01\x01"), HasSubstr("extension type"));
  EXPECT_THAT(refusal("\xc1"), HasSubstr("malformed"));
  EXPECT_THAT(refusal("\x01\x01"), HasSubstr("bytes after the value"));
}

}  // namespace
}  // namespace bulkhead::wire
