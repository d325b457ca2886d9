#include "agentlink/supervisor/resumption.h"

#include <gmock/gmock.h>

#include <array>
#include <deque>
#include <random>

#include "agentlink/supervisor/numbers.h"

namespace bulkhead::supervisor {
namespace {

using std::chrono::milliseconds;
using testing::HasSubstr;

const Clock::time_point kAnyTime;

std::string Segment(uint64_t offset, uint64_t received, uint64_t size, uint64_t flags = 0) {
  std::string header;
  AppendNumber(header, flags, 1);
  AppendNumber(header, offset, 8);
  AppendNumber(header, received, 8);
  AppendNumber(header, size, 4);
  return header;
}

// One end of a conversation, and the bytes that are on their way from it.
struct Party {
  void Say(const std::string& bytes) {
    said += bytes;
    resumption.Write(bytes);
  }
  void PassTo(Party& other, size_t count) {
    ASSERT_TRUE(other.resumption.Absorb(wire.substr(0, count), other.heard, kAnyTime));
    wire.erase(0, count);
  }

  Resumption resumption;
  std::string said;
  std::string heard;
  std::string wire;
};

void CutAndResume(Party& one, Party& other) {
  one.wire.clear();
  other.wire.clear();
  ASSERT_TRUE(one.resumption.Resume(other.resumption.received()));
  ASSERT_TRUE(other.resumption.Resume(one.resumption.received()));
}

TEST(Resumption, GivesEachByteOnceAndInOrderWhereverStreamsAreCut) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    std::array<Party, 2> parties;
    for (int step = 0; step < 400; ++step) {
      const size_t side = random() % 2;
      Party& one = parties[side];
      Party& other = parties[1 - side];
      const size_t count = random() % (size_t{1} << random() % 9);
      const uint32_t choice = random() % 20;
      if (choice < 5) one.Say(std::to_string(step) + std::string(count, 'x'));
      if (choice >= 5 && choice < 10) one.resumption.Emit(one.wire, kAnyTime);
      if (choice >= 10 && choice < 18) one.PassTo(other, count);
      if (choice == 18) one.resumption.Ping();
      if (choice == 19) CutAndResume(one, other);
      ASSERT_TRUE(one.said.starts_with(other.heard));
    }
    for (size_t turn = 0; turn < 6; ++turn) {
      Party& one = parties[turn % 2];
      one.resumption.Emit(one.wire, kAnyTime);
      one.PassTo(parties[1 - turn % 2], SIZE_MAX);
    }
    for (const size_t side : {0, 1}) {
      EXPECT_EQ(parties[side].heard, parties[1 - side].said);
      EXPECT_EQ(parties[side].resumption.unacknowledged(), 0);
      EXPECT_FALSE(parties[side].resumption.has_output());
    }
  }
}

TEST(Resumption, MakesProgressOnStreamsShorterThanASegment) {
  Party one;
  Party other;
  one.Say(std::string(5000, 'x'));
  for (int stream = 0; stream < 100; ++stream) {
    one.resumption.Emit(one.wire, kAnyTime);
    one.PassTo(other, 100);
    CutAndResume(one, other);
  }
  EXPECT_EQ(other.heard, one.said);
}

TEST(Resumption, TakesAnAnswerForASignOfLifeButNotAPing) {
  Party one;
  Party other;
  one.resumption.Ping();
  one.resumption.Emit(one.wire, kAnyTime);
  one.PassTo(other, SIZE_MAX);
  EXPECT_FALSE(other.resumption.TakeHeard());
  other.resumption.Emit(other.wire, kAnyTime);
  other.PassTo(one, SIZE_MAX);
  EXPECT_TRUE(one.resumption.TakeHeard());
  EXPECT_FALSE(one.resumption.TakeHeard());
}

TEST(Resumption, RefusesAnEndThatBreaksTheRules) {
  for (const std::string& bytes : {Segment(1, 0, 0), Segment(0, 6, 0), Segment(0, 0, 1 << 30),
                                   Segment(0, 0, 0, 4), Segment(0, 3, 0) + Segment(0, 2, 0)}) {
    Party party;
    party.Say("hello");
    party.resumption.Emit(party.wire, kAnyTime);
    EXPECT_FALSE(party.resumption.Absorb(bytes, party.heard, kAnyTime));
    EXPECT_FALSE(party.resumption.Resume(6));
  }
}

TEST(StreamOpening, ShowsWhatAProviderPrintedInItsPlace) {
  const Result<StreamOpening> decoded = StreamOpening::Decode(StreamOpening{7, 8, 9}.Encode());
  EXPECT_EQ(std::tuple(decoded->conversation, decoded->attempt, decoded->received),
            std::tuple(7, 8, 9));
  EXPECT_THAT(StreamOpening::Decode("Welcome to this host, dear user!").error().message,
              HasSubstr("Welcome to this host"));
}

TEST(Resumption, NarrowsItsWindowAtOnceWhenAStreamSlowsDown) {
  Party one;
  Party other;
  const auto exchange = [&](Clock::duration trip) {
    one.Say(std::string(200 * kKiB, 'x'));
    one.resumption.Emit(one.wire, kAnyTime);
    one.PassTo(other, SIZE_MAX);
    other.resumption.Emit(other.wire, kAnyTime);
    EXPECT_TRUE(one.resumption.Absorb(std::exchange(other.wire, {}), one.heard, kAnyTime + trip));
    return one.resumption.window();
  };
  EXPECT_GT(exchange(milliseconds(1)), 200 * kKiB);
  EXPECT_EQ(exchange(milliseconds(2000)), Resumption::kLeastWindow);
}

struct Flow {
  size_t carried = 0;
  size_t longest_queue = 0;
};

// Sends bulk data for 20 s, as the window allows, into a bottomless queue before a narrow path.
Flow SimulateFlow(size_t bytes_per_ms, size_t trip_ms) {
  Party sender;
  Party receiver;
  std::deque<std::string> answers(trip_ms);
  Flow flow;
  for (int tick = 0; tick < 20'000; ++tick) {
    const Clock::time_point now = kAnyTime + milliseconds(tick);
    Resumption& sending = sender.resumption;
    while (sending.unacknowledged() < sending.window()) {
      sending.Write(std::string(std::min<size_t>(sending.window() / 4, 64 * kKiB), 'x'));
      sending.Emit(sender.wire, now);
    }
    if (tick > 5000) flow.longest_queue = std::max(flow.longest_queue, sender.wire.size());
    sender.PassTo(receiver, bytes_per_ms);
    flow.carried += std::exchange(receiver.heard, {}).size();
    receiver.resumption.Emit(answers.emplace_back(), now);
    EXPECT_TRUE(sending.Absorb(answers.front(), sender.heard, now));
    answers.pop_front();
  }
  return flow;
}

TEST(Resumption, KeepsAStreamBusyAndItsQueueShort) {
  for (const auto& [rate, trip] : {std::pair(100, 10), {1000, 1}, {1000, 200}, {5000, 50}}) {
    SCOPED_TRACE(testing::Message() << rate << " kB/s, " << trip << " ms");
    const Flow flow = SimulateFlow(rate, trip);
    EXPECT_GT(flow.carried, rate * 20'000 * 0.85);
    EXPECT_LT(flow.longest_queue / rate, 300 + 2 * trip);  // In ms.
  }
}

}  // namespace
}  // namespace bulkhead::supervisor
