#include "protocol/wire/codec.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "protocol/wire/calls.h"
#include "protocol/wire/dispatch.h"
#include "protocol/wire/envelope.h"
#include "tests/protocol/random_values.h"

namespace bulkhead::wire {
namespace {

using testing::HasSubstr;

struct EveryType {
  bool flag = true;
  uint16_t small = 7;
  int64_t large = 0;
  double real = 0;
  std::string text = "default";
  Bytes bytes;
  Body body;
  MessageId id;
  Duration wait_ms{};
  Instant at;
  Ended ended = Ended::kLost;
  std::optional<std::string> template_;
  std::vector<Attachment> list;
  std::map<std::string, uint64_t> map;

  bool operator==(const EveryType&) const = default;
  BH_FIELDS(flag, small, large, real, text, bytes, body, id, wait_ms, at, ended, template_, list,
            map)
};

EveryType RandomRecord(RandomValues& random) {
  EveryType record{.flag = random.Below(2) == 0,
                   .small = static_cast<uint16_t>(random.Number()),
                   .large = static_cast<int64_t>(0 - random.Number()),
                   .real = static_cast<double>(random.Number()) / 3,
                   .text = random.Text(),
                   .bytes = {random.Binary(300)},
                   .body = Body::Packed(random.Packed(2)),
                   .id = {random.Number()},
                   .wait_ms = Duration(random.Below(1'000'000'000)),
                   .at = Instant(Duration(random.Below(4'000'000'000'000))),
                   .ended = static_cast<Ended>(random.Below(EnumNames(Ended{}).size()))};
  if (random.Below(2) == 0) record.template_ = random.Text();
  for (uint64_t left = random.Below(4); left > 0; --left) {
    record.list.push_back({random.Text(), random.Text(), random.Number(), ArtifactKind::kTree});
    record.map[random.Text()] = random.Number();
  }
  return record;
}

// A map of keys and values, which alternate.
template <class... Items>
std::string PackMap(const Items&... items) {
  std::string packed;
  Writer(packed).Map(sizeof...(items) / 2);
  const auto write = [&]<class Item>(const Item& item) {
    if constexpr (std::is_array_v<Item>) {
      Writer(packed).Str(item);
    } else {
      Encoder(packed).Write(item);
    }
  };
  (write(items), ...);
  return packed;
}

std::string ShuffleKeys(const std::string& packed, RandomValues& random) {
  Reader reader(packed);
  std::vector<std::string> pairs(reader.Next()->number);
  for (size_t i = 0; i < pairs.size(); ++i) {
    pairs[i] = *reader.Skip();
    pairs[i] += *reader.Skip();
    std::swap(pairs[i], pairs[random.Below(i + 1)]);
  }
  std::string shuffled;
  Writer(shuffled).Map(pairs.size());
  for (const std::string& pair : pairs) shuffled += pair;
  return shuffled;
}

std::string StrictRefusal(const std::string& packed) {
  const Result<EveryType> decoded = Decode<EveryType>(packed, {.strict = true, .nesting = 2});
  return decoded ? "it was accepted" : decoded.error().message;
}

TEST(Codec, GivesBackAnyRecordWhateverTheOrderOfItsKeys) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    RandomValues random(seed);
    const EveryType record = RandomRecord(random);
    for (const std::string& packed : {Encode(record), ShuffleKeys(Encode(record), random)}) {
      const Result<EveryType> decoded = Decode<EveryType>(packed, {.strict = seed % 2 == 0});
      ASSERT_TRUE(decoded) << "seed " << seed << ": " << decoded.error().message;
      ASSERT_TRUE(*decoded == record) << "seed " << seed;
    }
  }
}

TEST(Codec, RefusesEveryRecordThatIsCutShort) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    RandomValues random(seed);
    const std::string packed = Encode(RandomRecord(random));
    for (size_t size = 0; size < packed.size(); size += 1 + packed.size() / 1000) {
      ASSERT_FALSE(Decode<EveryType>(packed.substr(0, size))) << "seed " << seed << ", " << size;
    }
  }
}

TEST(Codec, WhatItAcceptsOfDamagedBytesIsFitToPassOn) {
  RandomValues random(1);
  int accepted = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string packed = Encode(RandomRecord(random));
    packed[random.Below(packed.size())] = static_cast<char>(random.Below(256));
    if (const Result<EveryType> decoded = Decode<EveryType>(packed, {.strict = true})) {
      ASSERT_TRUE(CheckValue(Encode(*decoded), 65)) << i;
      ++accepted;
    }
  }
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(0), testing::Lt(1000)));
}

TEST(Codec, KeysAreTheMembersNamesAndEmptyOptionalsAreLeftOut) {
  EXPECT_EQ(
      Encode(Send{.to = "a", .template_ = "t"}),
      PackMap("to", "a", "body", "", "artifacts", std::vector<Attachment>(), "template", "t"));
}

TEST(Codec, AMissingOrNilFieldKeepsItsDefaultButNilIsABody) {
  const Body nil = Body::Packed("\xc0");
  const Result<EveryType> decoded = Decode<EveryType>(PackMap("text", nil, "body", nil));
  EXPECT_TRUE(*decoded == EveryType{.body = nil});
}

TEST(Codec, ATrustedPeerMayBeNewer) {
  const std::string packed = PackMap("extra", Stall{}, "ended", "vaporised", "small", 1);
  EXPECT_TRUE(*Decode<EveryType>(packed) == (EveryType{.small = 1, .ended = Ended::kUnknown}));
}

TEST(Codec, AnUntrustedPeerIsToldWhichFieldIsWrong) {
  EXPECT_THAT(StrictRefusal(PackMap("extra", 1)),
              HasSubstr("unknown field \"extra\"; the fields here are: flag, small,"));
  EXPECT_EQ(StrictRefusal(PackMap("small", 1, "small", 2)), "small must be given once");
  EXPECT_EQ(StrictRefusal(PackMap("flag", 1)), "flag must be true or false");
  EXPECT_EQ(StrictRefusal(PackMap("text", "\xff")), "text must be valid UTF-8");
  EXPECT_EQ(StrictRefusal(PackMap("list", "x")), "list must be a list");
  EXPECT_THAT(StrictRefusal(PackMap("ended", "vaporised")), HasSubstr("one of: answered, exit"));
  EXPECT_THAT(StrictRefusal(PackMap("id", "7")), HasSubstr("id must be a message id"));
  EXPECT_EQ(StrictRefusal(PackMap(1, 1)), "map keys must be strings");
  EXPECT_EQ(StrictRefusal("\x90"), "the frame must be a MessagePack map");
}

TEST(Codec, NumbersStayWithinTheirTypes) {
  EXPECT_EQ(Decode<EveryType>(PackMap("small", 65535))->small, 65535);
  for (const int number : {-1, 65536}) {
    EXPECT_EQ(StrictRefusal(PackMap("small", number)),
              "small must be a whole number from 0 to 65535");
  }
  EXPECT_THAT(StrictRefusal(PackMap("large", UINT64_MAX)), HasSubstr("a whole number"));
  for (const double number : {-1.0, std::nan("")}) {
    EXPECT_EQ(StrictRefusal(PackMap("wait_ms", number)),
              "wait_ms must be zero or more milliseconds");
  }
  EXPECT_EQ(Decode<EveryType>(PackMap("wait_ms", 1e300))->wait_ms, std::chrono::years(1000));
}

TEST(Codec, BoundsTheListsOfOneCallTogetherAndTheNestingOfABody) {
  const auto step = [](size_t acks, size_t nacks) {
    const Step call{.ack = std::vector<MessageId>(acks), .nack = std::vector<Nack>(nacks)};
    return Decode<Step>(Encode(call), {.strict = true});
  };
  EXPECT_TRUE(step(9'000, 1'000));
  EXPECT_EQ(step(9'000, 1'001).error().code, Code::kTooLarge);
  EXPECT_THAT(StrictRefusal(PackMap("body", Body::Packed("\x91\x91\x91\xc0"))),
              HasSubstr("nests more than 2 deep"));
}

TEST(MessageIds, ParseWhatTheyPrintAndNothingOutOfRange) {
  EXPECT_EQ(MessageId::First(3).ToString(), "m3-1");
  EXPECT_EQ(MessageId::Parse("m16777215-1099511627775"), MessageId{UINT64_MAX});
  for (const char* text :
       {"", "m", "m1", "m1-", "1-1", "m1-1x", "m-1-1", "m16777216-1", "m1-1099511627776"}) {
    EXPECT_FALSE(MessageId::Parse(text)) << text;
  }
}

TEST(Envelope, ACallIsDecodedAsTheOperationThatItNames) {
  const std::string frame =
      Encode(CallHeader{.id = 1, .op = Stop::kOp, .client = "c", .quiet = true}, Stop{"coder.a"});
  EXPECT_EQ(std::get<Stop>(**DecodeCall<AgentCall>("stop", frame, 8)).instance, "coder.a");
  EXPECT_FALSE(DecodeCall<AgentCall>("stpo", frame, 8));
  EXPECT_EQ(DecodeCall<AgentCall>("hold", frame, 8)->error().code, Code::kUnsupported);
}

TEST(Envelope, ItsKeysAreUnknownInsideACall) {
  const std::string frame =
      PackMap("id", 1, "nack", std::vector{Body::Packed(PackMap("quiet", true))});
  EXPECT_THAT(DecodeCall<AgentCall>("step", frame, 8)->error().message, HasSubstr("\"quiet\""));
}

TEST(Envelope, AnAnswerIsReadTheSameWithAndWithoutTheShortCut) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    RandomValues random(seed);
    const uint64_t id = random.Number();
    const std::string frame = Encode(AnswerHeader{id}, Stall{"pause", random.Text()});
    for (const std::string& packed : {frame, ShuffleKeys(frame, random)}) {
      const Result<AnswerHeader> header = DecodeAnswerHeader(packed);
      ASSERT_TRUE(header && header->id == id && header->ok && !header->error) << "seed " << seed;
    }
  }
  EXPECT_FALSE(DecodeAnswerHeader(""));
}

TEST(Envelope, AFailureKeepsItsCodeAndIsAlwaysText) {
  const std::string frame = EncodeFailure(9, Error{Code::kNotFound, "no file \xff"});
  EXPECT_TRUE(CheckValue(frame, 8));
  const Result<AnswerHeader> header = DecodeAnswerHeader(frame);
  EXPECT_EQ(header->id, 9U);
  EXPECT_FALSE(header->ok);
  EXPECT_EQ(header->error->ToError().code, Code::kNotFound);
  EXPECT_EQ(header->error->message, "no file \\xff");
}

}  // namespace
}  // namespace bulkhead::wire
