#include "frontends/cli/describe.h"

#include <gmock/gmock.h>

#include "protocol/wire/codec.h"

namespace bulkhead::cli {
namespace {

using testing::HasSubstr;
using wire::Body;

const wire::MessageId kId = wire::MessageId::First(1);

// Without the time.
template <class Event>
std::string Told(const Event& event, std::string_view name = Event::kEvent) {
  const std::string packed = wire::Encode(core::EventHeader{name, Now()}, event);
  const std::string line = *DescribeEvent(packed, Style(false));
  return line.substr(line.find("  ") + 2);
}

TEST(DescribeEvent, TellsARequestWithItsAttachments) {
  const core::Sent sent{.id = kId,
                        .from = "planner",
                        .to = "coder",
                        .body = Body::Of("fix it\n"),
                        .artifacts = {{"src", "", 2048, wire::ArtifactKind::kTree}},
                        .request = true};
  EXPECT_EQ(Told(sent), "planner -> coder  m1-1 request: fix it [src/, 2 KiB]");
}

TEST(DescribeEvent, TellsHowAMessageEnded) {
  core::Settled settled;
  settled.id = kId;
  settled.from = "coder.1";
  settled.to = "planner";
  settled.address = "jobs";
  settled.body = Body::Of("done");
  EXPECT_EQ(Told(settled, "replied"), "coder.1 -> planner  m1-1 reply: done");
  EXPECT_EQ(Told(settled, "acked"), "coder.1 acknowledged m1-1");
  settled.ok = false;
  settled.error = "exited with code 3";
  EXPECT_EQ(Told(settled, "dead"),
            "m1-1 from planner to jobs is a dead letter: exited with code 3");
}

TEST(DescribeEvent, KeepsAnAgentsWordsOnOnePrintableLine) {
  EXPECT_EQ(Told(core::Denied{"a", "\x1b[2J", "no\nlink"}), "a -> \\x1b[2J  denied: no\\nlink");
}

TEST(DescribeEvent, ShowsAnEventOfANewerBrokerAsJson) {
  EXPECT_THAT(Told(core::LifeStarted{"coder"}, "paused"), HasSubstr("\"paused\""));
}

TEST(DescribeContent, GivesOnlyTheSizeOfBinary) {
  EXPECT_EQ(DescribeContent(Body::Of("\xff\xfe"), {}), "(2 B of binary)");
}

}  // namespace
}  // namespace bulkhead::cli
