// Connections into and out of a sandbox, over the stream link.

#include "broker/sandboxes/link/ports.h"

#include <sys/socket.h>

#include <array>

#include "base/format.h"
#include "tests/broker/sandboxes/rig.h"

namespace bulkhead::sandbox {
namespace {

using supervisor::kFirstAccepted;
using supervisor::kMostAccepted;
using testing::HasSubstr;
using topologies::SandboxKind;

constexpr uint16_t kPort = 4100;

class PortRig : public Rig {
 protected:
  LifeSpec Python(const std::string& program, std::vector<uint16_t> ports = {}) {
    LifeSpec spec = Spec("");
    spec.agent.run = {"/usr/bin/python3", "-c", "import os, socket, sys, time\n" + program};
    spec.ports = std::move(ports);
    return spec;
  }

  Result<Fd> Dial(Box& life, uint16_t port) {
    std::optional<Result<Fd>> answer;
    life.Dial(port, [&](Result<Fd> socket) { answer = std::move(socket); });
    Until([&] { return answer.has_value(); });
    return std::move(*answer);
  }

  Fd Connection(Watched& agent, size_t index = 0) {
    Until([&] { return agent.connections.size() > index; });
    return std::move(agent.connections[index].second);
  }

  // Sends all of `input` and then its end, while reading to the end.
  std::string Exchange(const Fd& socket, std::string_view input) {
    std::string output;
    Until([&] {
      const ssize_t sent = send(socket.get(), input.data(), input.size(), MSG_NOSIGNAL);
      if (sent > 0) input.remove_prefix(sent);
      if (input.empty()) shutdown(socket.get(), SHUT_WR);
      std::array<char, 64 * kKiB> piece;
      ssize_t count = 0;
      while ((count = read(socket.get(), piece.data(), piece.size())) > 0) {
        output.append(piece.data(), count);
      }
      return count == 0 || errno != EAGAIN;
    });
    return output;
  }

  void AwaitLine(const Watched& agent, const std::string& line) {
    Until([&] { return Printed(agent).find(line + "\n") != std::string::npos; });
  }
};

class Dialing : public PortRig, public testing::WithParamInterface<SandboxKind> {
 protected:
  Dialing() { kind_ = GetParam(); }

  // Runs `body` for each client `c`, on a thread of its own.
  Watched& Serve(const std::string& body, const std::string& host = "127.0.0.1") {
    Watched& agent = Started(Python(Format(R"(
import threading
s = socket.create_server(("{0}", 0), family=socket.getaddrinfo("{0}", 0)[0][0])
print(s.getsockname()[1])
def serve(c): {1}
while True: threading.Thread(target=serve, args=s.accept()[:1]).start())",
                                           host, body)));
    AwaitLine(agent, "");
    port_ = std::stoi(Printed(agent));
    return agent;
  }

  uint16_t port_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Dialing, testing::Values(SandboxKind::kBubblewrap, SandboxKind::kLocal),
                         [](const auto& kind) {
                           return kind.param == SandboxKind::kLocal ? "Local" : "Bubblewrap";
                         });

std::string Bulk() {
  std::string text;
  for (int number = 0; text.size() < 5 * kMiB; ++number) text += std::to_string(number);
  return text;
}

TEST_P(Dialing, AServerAnswersAfterTheEndOfItsInput) {
  Box& life = *Serve("c.sendall(c.makefile('rb').read() + b'!'); c.close()").life;
  const Fd socket = *Dial(life, port_);
  EXPECT_EQ(life.visitors(), 1);
  EXPECT_TRUE(Exchange(socket, Bulk()) == Bulk() + "!");
  Until([&] { return life.visitors() == 0; });
}

TEST_P(Dialing, AnUnreadFloodWaitsAndHoldsUpNothingElse) {
  Watched& agent = Serve(
      "print('flooding'); c.sendall(bytes(64 << 20) if c.recv(1) == b'f' else b'hi'); "
      "print('sent'); c.close()");
  const Fd flood = *Dial(*agent.life, port_);
  ASSERT_TRUE(WriteAll(flood.get(), "f"));
  AwaitLine(agent, "flooding");
  EXPECT_EQ(ReadToEnd(*agent.life->Run({"sh", "-c", "sleep 0.2; echo run"})).out, "run\n");
  EXPECT_THAT(Printed(agent), testing::Not(HasSubstr("sent")));
  EXPECT_EQ(Exchange(*Dial(*agent.life, port_), "h"), "hi");
  EXPECT_EQ(Exchange(flood, "").size(), 64 * kMiB);
}

TEST_P(Dialing, ClosingFreesTheChannelThoughTheServerKeepsItsEnd) {
  Watched& agent = Serve("c.recv(1); print('ended'); time.sleep(200)");
  Fd socket = *Dial(*agent.life, port_);
  shutdown(socket.get(), SHUT_WR);
  AwaitLine(agent, "ended");
  EXPECT_EQ(agent.life->visitors(), 1);
  socket.Reset();
  Until([&] { return agent.life->visitors() == 0; });
}

TEST_P(Dialing, SaysThatNothingListens) {
  Watched& agent = Started(Python(R"(
s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1]); time.sleep(200))"));
  AwaitLine(agent, "");
  const int port = std::stoi(Printed(agent));
  EXPECT_EQ(Dial(*agent.life, port).error().message,
            Format("coder.1: nothing listens on port {}", port));
  EXPECT_EQ(agent.life->visitors(), 0);
}

TEST_P(Dialing, ConnectionsEndWithTheLife) {
  Watched& agent = Serve("time.sleep(200)");
  const Fd socket = *Dial(*agent.life, port_);
  agent.life->Kill();
  EXPECT_EQ(Exchange(socket, ""), "");
  EndOf(agent);
  EXPECT_EQ(Dial(*agent.life, port_).error().code, Code::kGone);
}

TEST_P(Dialing, AnAdoptedLifeCanBeDialedAtOnce) {
  Watched& agent = Serve("c.sendall(b'still here'); c.close()");
  Crash(agent);
  EXPECT_EQ(Exchange(*Dial(*Adopt(agent.spec).life, port_), ""), "still here");
}

// `local` has no loopback of its own to listen on.
using Listening = PortRig;

TEST_F(Listening, TellsWhichPortWasReachedAndCarriesBothWays) {
  Watched& agent = Started(Python(R"(
c = socket.create_connection(("localhost", 4101))
c.sendall(c.makefile("rb").read()))",
                                  {kPort, kPort + 1}));
  EXPECT_TRUE(Exchange(Connection(agent), Bulk()) == Bulk());
  EXPECT_EQ(agent.connections[0].first, kPort + 1);
  EXPECT_EQ(EndOf(agent).Describe(), "exited with code 0");
}

TEST_F(Listening, AConnectionMadeWhileNoBrokerRunsWaitsForTheNext) {
  Watched& agent = Started(Python(R"(
first = socket.create_connection(("127.0.0.1", 4100))
try: first.recv(1)
except ConnectionResetError: print("reset")
c = socket.create_connection(("127.0.0.1", 4100)); c.sendall(b"late"); open("sent", "w"))",
                                  {kPort}));
  const Fd first = Connection(agent);
  Crash(agent);
  WithoutBrokerUntil([&] { return std::filesystem::exists(Workspace() / "sent"); });
  Watched& adopted = Adopt(agent.spec);
  EXPECT_EQ(Exchange(Connection(adopted), ""), "late");
  EndOf(adopted);
  EXPECT_EQ(Printed(adopted), "reset\n");
}

TEST_F(Listening, ClientsPastTheBoundWaitTheirTurn) {
  Watched& agent = Started(Python(Format(R"(
clients = [socket.create_connection(("127.0.0.1", 4100)) for _ in range({})]
print("connected"); time.sleep(200))",
                                         kMostAccepted + 1),
                                  {kPort}));
  AwaitLine(agent, "connected");
  Until([&] { return agent.connections.size() >= kMostAccepted; });
  ReadToEnd(*agent.life->Run({"true"}));
  EXPECT_EQ(agent.connections.size(), kMostAccepted);
  Connection(agent).Reset();
  EXPECT_TRUE(Connection(agent, kMostAccepted));
}

TEST_F(Listening, AWayOutCannotBeDialed) {
  Watched& agent = Started(Python("time.sleep(200)", {kPort}));
  EXPECT_THAT(Dial(*agent.life, kPort).error().message, HasSubstr("leads out of the sandbox"));
  EXPECT_TRUE(agent.connections.empty());
}

// The frames of a supervisor that its agent has subverted.
class RuleBreaking : public testing::Test {
 protected:
  static Fd Unheard() { return Fd(socket(AF_UNIX, SOCK_STREAM, 0)); }

  Result<void> Accept(uint64_t index) {
    return ports_.Take(link_, supervisor::Accepted{kFirstAccepted + index, kPort});
  }

  Loop loop_;
  LinkDriver link_{loop_, Unheard(), nullptr, nullptr};
  Ports ports_{loop_, {.ports = {kPort}}, {.connected = [](uint16_t, Fd) {}}};
};

TEST_F(RuleBreaking, TooManyConnections) {
  for (size_t index = 0; index < kMostAccepted; ++index) ASSERT_TRUE(Accept(index));
  EXPECT_FALSE(Accept(kMostAccepted));
}

TEST_F(RuleBreaking, AChannelThatIsNotItsToOpen) {
  ASSERT_TRUE(Accept(0));
  EXPECT_FALSE(Accept(0));
  EXPECT_FALSE(ports_.Take(link_, supervisor::Accepted{1, kPort}));
  EXPECT_FALSE(ports_.Take(link_, supervisor::Dialed{1}));
}

TEST_F(RuleBreaking, DataWithoutCredit) {
  ASSERT_TRUE(Accept(0));
  EXPECT_FALSE(ports_.Pass(supervisor::Credit{kFirstAccepted, 1}));
  const supervisor::Data piece{.channel = kFirstAccepted,
                               .data = {std::string(supervisor::kPiece, 'x')}};
  int taken = 0;
  while (taken < 1000 && ports_.Pass(piece)) ++taken;
  EXPECT_LT(taken, 1000);
}

}  // namespace
}  // namespace bulkhead::sandbox
