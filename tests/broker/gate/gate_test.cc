#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/text.h"
#include "base/units.h"
#include "broker/gate/listener.h"
#include "protocol/wire/envelope.h"
#include "tests/broker/gate/rig/peer.h"

namespace bulkhead::gate {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// A listener whose handlers note all that they hear, and send `answer_` for each frame.
class Gate : public testing::Test {
 protected:
  class Recorder : public FrameHandler {
   public:
    Recorder(Gate& test, Connection& connection) : test_(test), connection_(connection) {}

    void OnFrame(std::string_view frame) override {
      test_.frames_.emplace_back(frame);
      if (!test_.answer_.empty()) connection_.Send(test_.answer_);
      if (frame == "work") test_.is_busy_ = true;
    }
    void OnLull() override { test_.lulls_.push_back(test_.frames_.size()); }
    bool IsBusy() const override { return test_.is_busy_; }
    void OnClosed() override { ++test_.closings_; }

   private:
    Gate& test_;
    Connection& connection_;
  };

  ~Gate() override {
    listener_.reset();
    RunReady(loop_);
    std::filesystem::remove(path_);
  }

  void Listen(Listener::Options options = {}) {
    options.path = path_;
    if (options.max_frame == 0) options.max_frame = kKiB;
    options.make_handler = [this](Connection& connection) {
      last_ = &connection;
      return std::make_unique<Recorder>(*this, connection);
    };
    listener_ = *Listener::Open(loop_, std::move(options));
  }

  TestPeer Connect() {
    TestPeer peer(*listener_);
    peer.Greet();
    EXPECT_TRUE(RunUntil(loop_, [&] { return peer.IsGreeted(); }));
    return peer;
  }

  bool AwaitFrames(size_t count) {
    return RunUntil(loop_, [&] { return frames_.size() >= count; });
  }
  bool AwaitClosed(TestPeer& peer) {
    return RunUntil(loop_, [&] { return peer.IsClosed(); });
  }
  // The message of the failure with which the gate closed the connection.
  std::string LastWords(TestPeer& peer) {
    if (!AwaitClosed(peer) || peer.Frames().empty()) return "";
    return wire::DecodeAnswerHeader(peer.Frames().back())->error.value().message;
  }

  Loop loop_;
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("bulkhead-gate-" + RandomHex(8));
  std::unique_ptr<Listener> listener_;
  Connection* last_ = nullptr;  // The newest connection.
  std::string answer_;
  std::vector<std::string> frames_;
  std::vector<size_t> lulls_;  // How many frames had come at each.
  bool is_busy_ = false;
  size_t closings_ = 0;
};

TEST_F(Gate, ServesAClientOfItsSocketAndKnowsItsProcess) {
  Listen();
  const Fd socket = *ConnectUnix(path_);
  const std::string opening = wire::ZmtpStream::Opening(wire::ZmtpStream::Role::kDealer);
  ASSERT_TRUE(WriteAll(socket.get(), opening + TestPeer::Framed("hello")));
  ASSERT_TRUE(AwaitFrames(1));
  EXPECT_THAT(frames_, ElementsAre("hello"));
  EXPECT_EQ(last_->peer().pid, getpid());
}

TEST_F(Gate, ShakesHandsWithAPeerThatSendsOneByteAtATime) {
  Listen();
  TestPeer peer(*listener_);
  for (const char byte : wire::ZmtpStream::Opening(wire::ZmtpStream::Role::kDealer)) {
    EXPECT_FALSE(peer.IsGreeted());
    peer.Write({&byte, 1});
    RunReady(loop_);
  }
  EXPECT_TRUE(peer.IsGreeted());
}

TEST_F(Gate, ClosesOnAPeerThatSpeaksAnotherProtocol) {
  Listen();
  TestPeer peer(*listener_);
  peer.Write("GET / HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(AwaitClosed(peer));
  EXPECT_THAT(frames_, IsEmpty());
}

TEST_F(Gate, TellsAPeerOfTheWrongSocketTypeWhichToUse) {
  Listen();
  TestPeer peer(*listener_);
  std::string opening = wire::ZmtpStream::Opening(wire::ZmtpStream::Role::kDealer);
  peer.Write(opening.replace(opening.find("DEALER"), 6, "ROUTER"));
  ASSERT_TRUE(AwaitClosed(peer));
  EXPECT_THAT(peer.Bytes(), HasSubstr("connect with a DEALER socket, not ROUTER"));
}

TEST_F(Gate, TakesAFrameAtTheLimitAndRefusesALargerOneByItsHeader) {
  Listen({.max_frame = 300});
  TestPeer peer = Connect();
  peer.Send(std::string(300, 'x'));
  peer.Write(TestPeer::Framed(std::string(301, 'x')).substr(0, 9));
  EXPECT_THAT(LastWords(peer), HasSubstr("a frame of 301 bytes is over the 300"));
  EXPECT_THAT(frames_, ElementsAre(std::string(300, 'x')));
}

TEST_F(Gate, RefusesAMessageOfSeveralParts) {
  Listen();
  TestPeer peer = Connect();
  peer.Write("\x01\x01x");
  EXPECT_THAT(LastWords(peer), HasSubstr("a call is one frame"));
}

TEST_F(Gate, RefusesAConnectionTooManyUntilAnotherCloses) {
  Listen({.max_connections = 1});
  TestPeer first = Connect();
  TestPeer second = Connect();
  EXPECT_THAT(LastWords(second), HasSubstr("limits.connections"));

  first.Close();
  ASSERT_TRUE(RunUntil(loop_, [&] { return listener_->connections() == 0; }));
  TestPeer third = Connect();
  third.Send("hello");
  EXPECT_TRUE(AwaitFrames(1));
}

TEST_F(Gate, ReportsALullAfterTheFramesThatCameTogether) {
  Listen();
  TestPeer peer = Connect();
  lulls_.clear();
  peer.Write(TestPeer::Framed("a") + TestPeer::Framed("b") + TestPeer::Framed("c"));
  ASSERT_TRUE(RunUntil(loop_, [&] { return !lulls_.empty(); }));
  EXPECT_THAT(lulls_, ElementsAre(3));
}

TEST_F(Gate, ServesOthersWhileAPeerHasStoppedInTheMiddleOfAFrame) {
  Listen();
  TestPeer slow = Connect();
  TestPeer other = Connect();
  const std::string bytes = TestPeer::Framed("the slow frame");
  slow.Write(bytes.substr(0, 5));
  other.Send("quick");
  ASSERT_TRUE(AwaitFrames(1));
  slow.Write(bytes.substr(5));
  ASSERT_TRUE(AwaitFrames(2));
  EXPECT_THAT(frames_, ElementsAre("quick", "the slow frame"));
}

TEST_F(Gate, DropsTheHalfFrameOfAPeerThatCloses) {
  Listen();
  TestPeer peer = Connect();
  peer.Write(TestPeer::Framed("whole") + TestPeer::Framed("half of it").substr(0, 6));
  peer.Close();
  ASSERT_TRUE(RunUntil(loop_, [&] { return listener_->connections() == 0; }));
  EXPECT_THAT(frames_, ElementsAre("whole"));
  EXPECT_EQ(closings_, 1);
}

TEST_F(Gate, StopsReadingFromAPeerThatIsBehindWithItsAnswers) {
  constexpr size_t kCalls = 100;
  Listen();
  answer_ = std::string(100 * kKiB, 'x');
  TestPeer peer = Connect();
  for (size_t i = 0; i < kCalls; ++i) peer.Send("call");
  for (size_t i = 0; i < kCalls; ++i) RunReady(loop_);
  EXPECT_GT(frames_.size(), 0);
  EXPECT_LT(frames_.size(), kCalls / 2);

  EXPECT_TRUE(RunUntil(loop_, [&] { return peer.Frames().size() == kCalls; }));
}

TEST_F(Gate, ClosesTheConnectionThatTakesItsPeerOverTheBudgetForUnsentBytes) {
  Listen({.max_unsent = 100 * kKiB});
  TestPeer first = Connect();
  last_->Send(std::string(60 * kKiB, 'x'), /*held=*/true);
  TestPeer second = Connect();
  last_->Send(std::string(60 * kKiB, 'x'), /*held=*/true);
  EXPECT_TRUE(AwaitClosed(second));
  EXPECT_FALSE(first.IsClosed());
}

TEST_F(Gate, KeepsFramesBehindAHeldOneUntilItIsReleased) {
  Listen();
  TestPeer peer = Connect();
  last_->Send("before");
  last_->Send("held", /*held=*/true);
  last_->Send("behind");
  last_->Send("", /*held=*/true);
  last_->Send("last");
  last_->Flush();
  EXPECT_THAT(peer.Frames(), ElementsAre("before"));
  last_->Release(1);
  last_->Flush();
  EXPECT_THAT(peer.Frames(), ElementsAre("before", "held", "behind"));
  last_->Release(1);
  last_->Flush();
  EXPECT_THAT(peer.Frames(), ElementsAre("before", "held", "behind", "last"));
}

TEST_F(Gate, GivesABusyHandlerNoFrameAndShowsThePeerThatItLives) {
  Listen();
  TestPeer peer = Connect();
  peer.Write(TestPeer::Framed("work") + TestPeer::Framed("next"));
  ASSERT_TRUE(RunUntil(loop_, [&] { return peer.Bytes().ends_with("PONG"); }));
  EXPECT_THAT(frames_, ElementsAre("work"));

  is_busy_ = false;
  last_->Resume();
  ASSERT_TRUE(AwaitFrames(2));
  EXPECT_THAT(frames_, Contains("next"));
}

TEST_F(Gate, ReadsAllThatWasSentBeforeItHasDrained) {
  Listen();
  TestPeer peer(*listener_);
  peer.Greet();
  peer.Send("last words");
  bool is_drained = false;
  listener_->Drain([&] { is_drained = true; });
  ASSERT_TRUE(RunUntil(loop_, [&] { return is_drained; }));
  EXPECT_THAT(frames_, ElementsAre("last words"));
  EXPECT_EQ(closings_, 1);
  EXPECT_FALSE(ConnectUnix(path_));
}

TEST_F(Gate, ClosesItsConnectionsWhenItIsDestroyed) {
  Listen();
  TestPeer peer = Connect();
  listener_.reset();
  EXPECT_TRUE(peer.IsClosed());
  EXPECT_TRUE(RunUntil(loop_, [&] { return closings_ == 1; }));
}

}  // namespace
}  // namespace bulkhead::gate
