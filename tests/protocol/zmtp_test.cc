#include "protocol/wire/zmtp.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "tests/protocol/random_values.h"

namespace bulkhead::wire {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Role = ZmtpStream::Role;

constexpr size_t kLongestFrame = 100'000;

// One end of a connection, and all that has come of the bytes given to it.
struct ZmtpEnd {
  explicit ZmtpEnd(Role role) : stream(role, kLongestFrame) {}

  Result<void> Receive(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::span<char> space = stream.Space();
      const size_t count = bytes.copy(space.data(), space.size());
      bytes.remove_prefix(count);
      stream.Received(count);
      while (true) {
        BH_ASSIGN(const std::optional<std::string_view> frame, stream.Next(out));
        if (!frame) break;
        frames.emplace_back(*frame);
      }
    }
    return {};
  }

  ZmtpStream stream;
  std::string out;
  std::vector<std::string> frames;
};

ZmtpEnd ReadyRouter() {
  ZmtpEnd router(Role::kRouter);
  EXPECT_TRUE(router.Receive(ZmtpStream::Opening(Role::kDealer)));
  router.out.clear();
  return router;
}

std::string FrameOf(std::string_view content) {
  std::string bytes;
  ZmtpStream::AppendFrame(bytes, content);
  return bytes;
}

TEST(Zmtp, ADealerIsReadyOnceTheRouterHasAnsweredItsOpening) {
  ZmtpEnd router(Role::kRouter);
  ZmtpEnd dealer(Role::kDealer);
  ASSERT_TRUE(dealer.Receive(ZmtpStream::Opening(Role::kRouter)));
  EXPECT_FALSE(dealer.stream.ready());
  ASSERT_TRUE(router.Receive(ZmtpStream::Opening(Role::kDealer)));
  ASSERT_TRUE(dealer.Receive(router.out + FrameOf("answer")));
  EXPECT_TRUE(router.stream.ready() && dealer.stream.ready());
  EXPECT_THAT(dealer.frames, ElementsAre("answer"));
}

TEST(Zmtp, FramesArriveWholeHoweverTheBytesAreCut) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    RandomValues random(seed);
    std::vector<std::string> sent = {std::string(255, 'a'), std::string(256, 'b')};
    for (int i = 0; i < 10; ++i) sent.push_back("x" + random.Binary(i % 5 == 0 ? 20'000 : 300));
    std::string bytes = ZmtpStream::Opening(Role::kDealer);
    for (const std::string& frame : sent) bytes += FrameOf(frame);
    ZmtpEnd router(Role::kRouter);
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + random.Below(random.Below(4) == 0 ? 5000 : 10);
      ASSERT_TRUE(router.Receive(std::string_view(bytes).substr(at, size))) << "seed " << seed;
    }
    ASSERT_EQ(router.frames, sent) << "seed " << seed;
  }
}

TEST(Zmtp, RefusesAFrameOverTheBoundFromItsHeaderAlone) {
  ZmtpEnd router = ReadyRouter();
  EXPECT_TRUE(router.Receive(FrameOf(std::string(kLongestFrame, 'x'))));
  const std::string header = FrameOf(std::string(kLongestFrame + 1, 'x')).substr(0, 9);
  EXPECT_EQ(router.Receive(header).error().code, Code::kTooLarge);
  EXPECT_EQ(ReadyRouter().Receive("\x02" + std::string(8, '\xff')).error().code, Code::kTooLarge);
}

TEST(Zmtp, ItsBufferFollowsTheBytesThatHaveComeAndNotTheHeader) {
  ZmtpEnd router = ReadyRouter();
  const std::string large = FrameOf(std::string(kLongestFrame, 'x'));
  ASSERT_TRUE(router.Receive(large.substr(0, 20)));
  EXPECT_LE(router.stream.Space().size(), 4096U);
  ASSERT_TRUE(router.Receive(large.substr(20)));
  ASSERT_TRUE(router.Receive(FrameOf("small")));
  EXPECT_LE(router.stream.Space().size(), 4096U);
}

TEST(Zmtp, AnswersAPingAndPassesOverAProbe) {
  ZmtpEnd router = ReadyRouter();
  ASSERT_TRUE(router.Receive("\x04\x09\x04PING\0\0hi"s + FrameOf("") + FrameOf("call")));
  EXPECT_EQ(router.out, "\x04\x07\x04PONGhi");
  EXPECT_THAT(router.frames, ElementsAre("call"));
}

TEST(Zmtp, TellsAPeerOfAnotherTypeWhatToUse) {
  std::string opening = ZmtpStream::Opening(Role::kDealer);
  opening.replace(opening.find("DEALER"), 6, "ROUTER");
  ZmtpEnd router(Role::kRouter);
  EXPECT_EQ(router.Receive(opening).error().code, Code::kUnsupported);
  EXPECT_THAT(router.out, HasSubstr("ERROR"));
  EXPECT_THAT(router.out, HasSubstr("connect with a DEALER socket, not ROUTER"));
}

TEST(Zmtp, RefusesWhatIsNotOneFrameOfZmtp3) {
  const std::string opening = ZmtpStream::Opening(Role::kDealer);
  const auto refusal = [](const std::string& bytes) {
    const Result<void> received = ZmtpEnd(Role::kRouter).Receive(bytes);
    return received ? "it was accepted" : received.error().message;
  };
  EXPECT_THAT(refusal("GET / HTTP/1.1"), HasSubstr("not ZMTP 3"));
  EXPECT_THAT(refusal(std::string(opening).replace(12, 5, "PLAIN")), HasSubstr("no security"));
  EXPECT_THAT(refusal(opening.substr(0, 64) + FrameOf("early")), HasSubstr("not ZMTP 3"));
  EXPECT_THAT(refusal(opening + opening.substr(64)), HasSubstr("not ZMTP 3"));
  EXPECT_THAT(refusal(opening + "\x01\x01x"), HasSubstr("no further parts"));
  EXPECT_THAT(refusal(opening + "\x06\0\0\0\0\0\0\x10\x01"s), HasSubstr("not ZMTP 3"));
}

}  // namespace
}  // namespace bulkhead::wire
