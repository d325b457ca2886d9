// Channel's contract, on both transports, against a server that does as each test says.

#include "agentlink/channel/channel.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "base/fd.h"
#include "base/units.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/zmtp.h"

namespace bulkhead::agentlink {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using wire::Body;
using wire::ZmtpStream;

constexpr int kPatienceMs = 60'000;
constexpr wire::MessageId kMessage{7};

// The fields that the tests look at, of any call.
struct Seen {
  uint64_t id = 0;
  std::string op;
  std::string client;
  uint64_t done = 0;
  bool quiet = false;
  std::optional<std::string> session;
  std::optional<Duration> timeout_ms;
  Body body;
  std::string key;
  std::optional<wire::MessageId> message;

  BH_FIELDS(id, op, client, done, quiet, session, timeout_ms, body, key, message)
};

// One accepted connection. It blocks, as a broker that has stopped reading would.
class Connection {
 public:
  explicit Connection(Fd socket) : socket_(std::move(socket)) {
    using std::string_literals::operator""s;
    Write(ZmtpStream::Opening(ZmtpStream::Role::kRouter) +
          "\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06ROUTER"s);
  }

  // An empty `op` at the end of the connection.
  Seen Read() {
    while (true) {
      std::string unused;
      const auto frame = stream_.Next(unused);
      if (!frame) return {};
      if (*frame) return *wire::Decode<Seen>(**frame);
      const std::span<char> space = stream_.Space();
      pollfd readable{socket_.get(), POLLIN, 0};
      if (poll(&readable, 1, kPatienceMs) <= 0) return {};
      const ssize_t count = read(socket_.get(), space.data(), space.size());
      if (count <= 0) return {};
      stream_.Received(count);
    }
  }

  template <class Answer = wire::Empty>
  void Accept(const Seen& call, const Answer& answer = {}) {
    Send(wire::Encode(wire::AnswerHeader{call.id}, answer));
  }
  void Refuse(std::optional<uint64_t> id, Code code) {
    Send(wire::EncodeFailure(id, Error{code, "refused"}));
  }
  void AwaitEnd() {
    while (!Read().op.empty()) continue;
  }

 private:
  void Send(std::string_view frame) {
    std::string bytes;
    ZmtpStream::AppendFrame(bytes, frame);
    Write(bytes);
  }
  void Write(std::string_view bytes) {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  Fd socket_;
  ZmtpStream stream_{ZmtpStream::Role::kRouter, 2 * kMiB};
};

using MakeTransport = std::unique_ptr<Transport> (*)(fs::path);

class ChannelTest : public testing::TestWithParam<MakeTransport> {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "bulkhead-channel-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
    path_ = folder_ / "broker.sock";
    Open({});
  }
  void TearDown() override {
    EndClient();
    fs::remove_all(folder_);
  }

  void Open(Channel::Options options) { channel_.emplace(GetParam()(path_), std::move(options)); }
  void Listen() { listener_ = *ListenUnix(path_, 0600); }
  Connection Accept() {
    pollfd readable{listener_.get(), POLLIN, 0};
    EXPECT_EQ(poll(&readable, 1, kPatienceMs), 1);
    return Connection(Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  }
  void Serve(std::function<void()> script) {
    if (server_.joinable()) server_.join();
    Listen();
    server_ = std::thread(std::move(script));
  }
  void EndClient() {
    channel_.reset();
    if (server_.joinable()) server_.join();
  }
  // The broker takes one call, and goes away for good.
  void VanishAfterOneCall() {
    Serve([&] {
      Connection connection = Accept();
      connection.Read();
      listener_.Reset();
    });
  }

  fs::path folder_;
  fs::path path_;
  Fd listener_;
  std::thread server_;
  std::optional<Channel> channel_;
};

TEST_P(ChannelTest, ResendsOnlyWhatWasNotAnsweredAndInOrder) {
  std::vector<Seen> first;
  std::vector<Seen> second;
  Serve([&] {
    {
      Connection connection = Accept();
      for (int i = 0; i < 3; ++i) first.push_back(connection.Read());
      connection.Accept(first[1]);
    }
    Connection connection = Accept();
    for (int i = 0; i < 2; ++i) connection.Accept(second.emplace_back(connection.Read()));
    connection.AwaitEnd();
  });
  std::vector<CallId> calls;
  for (const char* body : {"a", "b", "c"}) {
    calls.push_back(channel_->Start(wire::Send{.body = Body::Of(body)}));
  }
  for (const CallId call : calls) EXPECT_FALSE(channel_->Finish(call)->failure);
  EndClient();

  for (const auto& [was, again] : {std::pair(first[0], second[0]), {first[2], second[1]}}) {
    EXPECT_EQ(again.id, was.id);
    EXPECT_EQ(again.body, was.body);
    EXPECT_EQ(again.client, was.client);
  }
}

TEST_P(ChannelTest, MarksDoneOnlyBelowEveryUnansweredCall) {
  std::vector<uint64_t> marks;
  Serve([&] {
    Connection connection = Accept();
    const Seen slow = connection.Read();
    for (int i = 0; i < 3; ++i) {
      const Seen call = connection.Read();
      marks.push_back(call.done);
      if (i == 1) connection.Accept(slow);
      connection.Accept(call);
    }
    connection.AwaitEnd();
  });
  channel_->Start(wire::Recv{});
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(channel_->Call(wire::Whoami{}));
  EndClient();
  EXPECT_THAT(marks, ElementsAre(0, 0, 3));
}

TEST_P(ChannelTest, ResendsAQuietCallUntilALaterOneIsAnswered) {
  std::vector<std::string> ops;
  Serve([&] {
    for (const int count : {2, 2, 1}) {
      Connection connection = Accept();
      Seen call;
      for (int i = 0; i < count; ++i) {
        call = connection.Read();
        ops.push_back(call.op + (call.quiet ? " quietly" : ""));
      }
      if (ops.size() > 2) connection.Accept(call);
    }
  });
  const CallId ack = channel_->StartQuiet(wire::Ack{{kMessage}});
  EXPECT_TRUE(channel_->Call(wire::Recv{}));
  EXPECT_FALSE(channel_->Finish(ack)->failure);
  EXPECT_TRUE(channel_->Call(wire::Whoami{}));
  EndClient();
  EXPECT_THAT(ops, ElementsAre("ack quietly", "recv", "ack quietly", "recv", "whoami"));
}

TEST_P(ChannelTest, KeepsAQuietCallsFailure) {
  Serve([&] {
    Connection connection = Accept();
    connection.Refuse(connection.Read().id, Code::kNotHeld);
    connection.Accept(connection.Read());
    connection.AwaitEnd();
  });
  const CallId ack = channel_->StartQuiet(wire::Ack{{kMessage}});
  EXPECT_TRUE(channel_->Call(wire::Recv{}));
  EXPECT_EQ(channel_->Take(ack).value().failure.value().code, "not_held");
}

TEST_P(ChannelTest, FailsItsCallsWithTheReasonThatTheBrokerHungUp) {
  std::string next;
  Serve([&] {
    {
      Connection connection = Accept();
      connection.Read();  // Only as far as the frame's header.
      connection.Refuse(std::nullopt, Code::kTooLarge);
    }
    Connection connection = Accept();
    const Seen call = connection.Read();
    next = call.op;
    connection.Accept(call);
  });
  const auto sent = channel_->Call(wire::Send{.body = Body::Of(std::string(8 * kMiB, 'x'))});
  ASSERT_FALSE(sent);
  EXPECT_EQ(sent.error().code, Code::kTooLarge);
  EXPECT_TRUE(channel_->Call(wire::Whoami{}));
  EndClient();
  EXPECT_EQ(next, "whoami");
}

TEST_P(ChannelTest, TimesCallsOutWhileTheBrokerIsAwayAndNeverSendsThem) {
  const auto sent = channel_->Call(wire::Send{.timeout_ms = Duration(10)});
  ASSERT_FALSE(sent);
  EXPECT_EQ(sent.error().code, Code::kTimeout);
  EXPECT_THAT(sent.error().message, testing::HasSubstr("nothing was done"));
  EXPECT_TRUE(channel_->Call(wire::Recv{.timeout_ms = Duration(0)})->messages.empty());

  Serve([&] {
    Connection connection = Accept();
    const Seen call = connection.Read();
    EXPECT_EQ(call.op, "whoami");
    connection.Accept(call);
  });
  EXPECT_TRUE(channel_->Call(wire::Whoami{}));
}

TEST_P(ChannelTest, WaitsForTheBrokerAndSendsWhatIsLeftOfTheTimeout) {
  constexpr Duration kTimeout = std::chrono::hours(1);
  constexpr Duration kAway(20);
  Seen seen;
  Open({.while_away = [&](Duration away) -> Result<void> {
    if (away < kAway || listener_) return {};
    Serve([&] {
      Connection connection = Accept();
      seen = connection.Read();
      connection.Accept(seen);
    });
    return {};
  }});
  EXPECT_TRUE(channel_->Call(wire::Send{.timeout_ms = kTimeout}));
  EndClient();
  EXPECT_LE(seen.timeout_ms, kTimeout - kAway);
  EXPECT_GT(seen.timeout_ms, Duration::zero());
}

TEST_P(ChannelTest, GivesUpWhenItsOwnerSaysSo) {
  Open({.while_away = [](Duration) -> Result<void> { return Error{Code::kUnavailable, "gone"}; }});
  EXPECT_EQ(channel_->Call(wire::Whoami{}).error().message, "gone");
}

TEST_P(ChannelTest, CarriesOnWithARecvThatTimedOutWhileTheBrokerWasAway) {
  VanishAfterOneCall();
  EXPECT_TRUE(channel_->Call(wire::Recv{.timeout_ms = Duration(50)})->messages.empty());
  Serve([&] {
    Connection connection = Accept();
    const Seen call = connection.Read();
    EXPECT_EQ(call.id, 1);
    EXPECT_EQ(call.timeout_ms, std::nullopt);
    connection.Accept(call, wire::Recv::Answer{{{.id = kMessage}}});
  });
  EXPECT_EQ(channel_->Call(wire::Recv{})->messages.at(0).id, kMessage);
}

TEST_P(ChannelTest, GivesBackWhatItWasGivenAfterItsCallerTimedOut) {
  VanishAfterOneCall();
  const CallId recv = channel_->Start(wire::Recv{.timeout_ms = Duration(50)});
  EXPECT_FALSE(channel_->Call(wire::Lock{"plan", "main", Duration(50)}));
  EXPECT_FALSE(channel_->Finish(recv)->failure);
  Seen nack;
  Seen unlock;
  Serve([&] {
    Connection connection = Accept();
    connection.Accept(connection.Read(), wire::Recv::Answer{{{.id = kMessage}}});
    connection.Accept(connection.Read());
    const Seen whoami = connection.Read();
    nack = connection.Read();
    unlock = connection.Read();
    connection.Accept(whoami);
  });
  EXPECT_TRUE(channel_->Call(wire::Whoami{}));
  EndClient();
  EXPECT_EQ(nack.op, "nack");
  EXPECT_EQ(nack.message, kMessage);
  EXPECT_EQ(unlock.op, "unlock");
  EXPECT_EQ(unlock.key, "main");
}

TEST_P(ChannelTest, DoesNotDeadlockWhenBothSidesHaveMuchToWrite) {
  constexpr int kCalls = 16;
  const Body large = Body::Of(std::string(kMiB, 'x'));
  Serve([&] {
    Connection connection = Accept();
    for (int i = 0; i < kCalls; ++i) {
      const Seen call = connection.Read();
      connection.Accept(call, wire::Ask::Answer{.reply = wire::Reply{.body = call.body}});
    }
    connection.AwaitEnd();
  });
  for (int i = 0; i < kCalls; ++i) channel_->Start(wire::Ask{.body = large});
  ASSERT_TRUE(channel_->Flush());
  for (int i = 0; i < kCalls; ++i) {
    EXPECT_TRUE(channel_->Next()->value().As<wire::Ask::Answer>()->reply->body == large);
  }
}

TEST_P(ChannelTest, WakesForADeadlineOrADescriptorWithOrWithoutABroker) {
  const Fd ready(eventfd(1, EFD_CLOEXEC));
  const std::array wake = {-1, ready.get()};
  channel_->Start(wire::Recv{});
  EXPECT_EQ(*channel_->Next(DeadlineAfter(Duration(5))), std::nullopt);
  EXPECT_EQ(*channel_->Next({}, wake), std::nullopt);

  Serve([&] { Accept().AwaitEnd(); });
  Open({});
  channel_->Start(wire::Recv{});
  EXPECT_EQ(*channel_->Next(DeadlineAfter(Duration(5))), std::nullopt);
  EXPECT_EQ(*channel_->Next({}, wake), std::nullopt);
}

TEST_P(ChannelTest, RepeatsACallDuringAWait) {
  Serve([&] {
    Connection connection = Accept();
    const Seen waiting = connection.Read();
    for (int i = 0; i < 3; ++i) {
      const Seen call = connection.Read();
      EXPECT_EQ(call.op, "renew");
      connection.Accept(call);
    }
    connection.Accept(waiting);
    connection.AwaitEnd();
  });
  const CallId call = channel_->Start(wire::Whoami{});
  channel_->Repeat(wire::Renew{kMessage}, Duration(2));
  EXPECT_EQ(channel_->Next()->value().call, call);
}

TEST_P(ChannelTest, KeepsEachCallsSessionAndSaysByeOverALongPath) {
  path_ = folder_ / std::string(200, 'd') / "broker.sock";
  fs::create_directory(path_.parent_path());
  std::vector<std::string> calls;
  Serve([&] {
    Connection connection = Accept();
    for (Seen call = connection.Read(); !call.op.empty(); call = connection.Read()) {
      calls.push_back(call.op + " " + call.session.value_or("-"));
      if (!call.quiet) connection.Accept(call);
    }
  });
  Open({.session = "one"});
  channel_->Start(wire::Whoami{});
  channel_->SetSession("two");
  EXPECT_TRUE(channel_->Call(wire::Whoami{}));
  EndClient();
  EXPECT_THAT(calls, ElementsAre("whoami one", "whoami two", "bye two"));
}

INSTANTIATE_TEST_SUITE_P(Both, ChannelTest, testing::Values(DirectTransport, ZmqTransport),
                         [](const auto& test) { return test.index == 0 ? "direct" : "zmq"; });

}  // namespace
}  // namespace bulkhead::agentlink
