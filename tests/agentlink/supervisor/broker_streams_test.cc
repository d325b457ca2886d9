#include "agentlink/supervisor/broker_streams.h"

#include <gmock/gmock.h>

#include "tests/agentlink/supervisor/scratch.h"

namespace bulkhead::supervisor {
namespace {

class AttachmentsTest : public ScratchTest {
 protected:
  // What becomes of a stream that opens so.
  std::string Offer(const StreamOpening& opening) {
    const Fd stream = *ConnectUnix(path_);
    EXPECT_TRUE(WriteAll(stream.get(), opening.Encode()));
    Poller poller;
    attachments_.Want(poller);
    poller.Wait();
    const std::vector<BrokerStreams::Arrival> arrivals = attachments_.Take(poller);
    if (!arrivals.empty()) return arrivals[0].is_new ? "begins" : "resumes";
    return *ReadAll(stream.get(), kKiB) == StreamOpening{}.Encode() ? "refused" : "dropped";
  }

  const std::filesystem::path path_ = scratch_ / "link.sock";
  BrokerStreams attachments_{*ListenUnix(path_, 0600), std::chrono::hours(1)};
};

TEST_F(AttachmentsTest, AStreamThatWasHeldUpDoesNotReplaceALaterOne) {
  EXPECT_EQ(Offer({.conversation = 1, .attempt = 1}), "begins");
  EXPECT_EQ(Offer({.conversation = 1, .attempt = 3, .received = 9}), "resumes");
  EXPECT_EQ(Offer({.conversation = 1, .attempt = 2}), "dropped");
  EXPECT_EQ(Offer({.conversation = 2, .attempt = 1}), "begins");
  EXPECT_EQ(Offer({.conversation = 1, .attempt = 4}), "refused");
  EXPECT_EQ(Offer({.conversation = 2, .attempt = 2}), "resumes");
}

TEST_F(AttachmentsTest, ABoxThatWasRestartedCannotBeResumed) {
  EXPECT_EQ(Offer({.conversation = 1, .attempt = 2, .received = 9}), "refused");
}

}  // namespace
}  // namespace bulkhead::supervisor
