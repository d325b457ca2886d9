#include "bench/messages/timed_loops.h"

#include <gtest/gtest.h>

#include <thread>

#include "bench/messages/statistics.h"

namespace bulkhead::bench {
namespace {

Result<std::string> Faithful(const std::string& request) { return EchoOf(request); }

TEST(TimeAsks, RefusesAStaleEcho) {
  const AskOnce stale = [](const std::string& request) {
    return Faithful(request.empty() ? "" : NumberedPayload(0, 128));
  };
  EXPECT_TRUE(TimeAsks({.count = 1, .size = 128}, stale).ok());
  EXPECT_FALSE(TimeAsks({.count = 2, .size = 128}, stale).ok());
}

TEST(TimeAsks, InAnOpenLoopChargesAStallToTheAsksBehindIt) {
  const AskOnce stalls_once = [](const std::string& request) {
    if (request == NumberedPayload(0, 8))
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return Faithful(request);
  };
  const Result<ClientResult> outcome =
      TimeAsks({.count = 10, .size = 8, .rate = 1000}, stalls_once);
  ASSERT_TRUE(outcome.ok());
  // The last was due 9 ms after the first, and no load on the machine can make it earlier.
  EXPECT_GE(outcome->nanoseconds.back(), 11'000'000);
}

Result<ClientResult> TakeThese(std::vector<std::string> jobs) {
  return TakeJobs(
      {.count = jobs.size(), .size = 21, .batch = 9},
      [&](uint32_t) -> Result<std::vector<std::string>> { return std::exchange(jobs, {}); });
}

TEST(TakeJobs, NoticesADuplicateOrAChangedByteButNotTheOrder) {
  std::vector<std::string> sent;
  const uint64_t checksum =
      SendJobs({.first = 5, .count = 3, .size = 21, .batch = 2}, [&](const auto& jobs) {
        sent.insert(sent.end(), jobs.begin(), jobs.end());
        return Result<void>();
      })->checksum;
  ASSERT_EQ(sent.size(), 3);
  EXPECT_EQ(TakeThese({sent[2], sent[0], sent[1]})->checksum, checksum);
  EXPECT_NE(TakeThese({sent[1], sent[1], sent[1]})->checksum, checksum);
  sent[0].back() ^= 1;
  EXPECT_FALSE(TakeThese(sent).ok());
}

TEST(Histogram, KeepsThreeDigitsFromNanosecondsToHours) {
  for (int64_t value = 1; value < 10'000'000'000'000; value = value * 3 / 2 + 1) {
    Histogram histogram;
    histogram.Add(value);
    const double exact = static_cast<double>(value) / 1000;
    EXPECT_GE(histogram.Microseconds(50), exact);
    EXPECT_LE(histogram.Microseconds(50), exact * 1.001);
  }
}

TEST(PairTimes, GivesPercentilesOfAllRepeatsAndTheirRange) {
  PairTimes record;
  for (int64_t value = 1; value <= 1000; ++value) {
    record.Add(value <= 500 ? 0 : 1, {.nanoseconds = {value * 1000}, .cpu_ns = 7000});
  }
  const Percentiles summary = record.Summary();
  EXPECT_NEAR(summary.p50_us, 500, 0.5);
  EXPECT_NEAR(summary.p99_us, 990, 0.6);
  EXPECT_NEAR(summary.p999_us, 999, 0.6);
  EXPECT_NEAR(summary.p50_us_range.front(), 250, 0.5);
  EXPECT_NEAR(summary.p50_us_range.back(), 750, 0.6);
  EXPECT_EQ(record.CpuMicroseconds(), 7);
}

}  // namespace
}  // namespace bulkhead::bench
