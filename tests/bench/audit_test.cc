#include "bench/audit.h"

#include <gtest/gtest.h>

#include "bench/measures.h"

namespace bulkhead::bench {
namespace {

StreamMessage Numbered(uint64_t number, std::optional<std::string> route = "one") {
  return {"stream", number, {Payload(number)}, std::move(route)};
}

AuditResult AuditOf(const std::vector<StreamMessage>& parcels, uint64_t acknowledged) {
  Audit audit;
  for (const StreamMessage& parcel : parcels) audit.Record(parcel);
  return audit.Finish({{"stream", acknowledged}});
}

TEST(Audit, AllowsOvertakingBetweenRoutesAndByRedeliveries) {
  const AuditResult findings = AuditOf({Numbered(2), Numbered(1, "two"), Numbered(0, {})}, 3);
  EXPECT_TRUE(findings.clean());
  EXPECT_EQ(findings.received, 3);
  EXPECT_EQ(findings.redelivered, 1);
}

TEST(Audit, FindsWhatIsLost) {
  EXPECT_EQ(AuditOf({Numbered(1)}, 4).lost, 3);
  EXPECT_EQ(AuditOf({}, 2).lost, 2);
  EXPECT_FALSE(AuditOf({}, 1).clean());
}

TEST(Audit, FindsWhatIsDuplicated) {
  const AuditResult findings = AuditOf({Numbered(0), Numbered(0, {})}, 1);
  EXPECT_EQ(findings.duplicated, 1);
  EXPECT_FALSE(findings.clean());
}

TEST(Audit, FindsWhatIsReordered) {
  const AuditResult findings = AuditOf({Numbered(1), Numbered(0)}, 2);
  EXPECT_EQ(findings.reordered, 1);
  EXPECT_FALSE(findings.clean());
}

TEST(Audit, FindsWhatIsCorrupted) {
  StreamMessage parcel = Numbered(0);
  parcel.payload.data.back() ^= 1;
  EXPECT_EQ(AuditOf({parcel}, 0).corrupted, 1);
  EXPECT_FALSE(AuditOf({parcel}, 0).clean());
}

TEST(Latencies, GivesPercentilesByRank) {
  Latencies latencies;
  for (int i = 200; i > 0; --i) latencies.Add(std::chrono::microseconds(i));
  EXPECT_EQ(latencies.Percentile(50), 100);
  EXPECT_EQ(latencies.Percentile(99), 198);
  EXPECT_EQ(latencies.Percentile(100), 200);
}

}  // namespace
}  // namespace bulkhead::bench
