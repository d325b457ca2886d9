#include "tests/broker/egress/rig.h"

namespace bulkhead::egress {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

using Proxy = Rig;
using Url = Rig;
using Relay = Rig;
using Life = Rig;

constexpr std::string_view kGet = "GET /v1 HTTP/1.1\r\n\r\n";
constexpr std::string_view kNoContent = "HTTP/1.1 204 No Content\r\n\r\n";

TEST_F(Proxy, TunnelsWhatFollowsConnectAndEachHalfClose) {
  const Peer agent = Ask("", Format("CONNECT x.web.test:{} HTTP/1.1\r\n\r\nearly", port));
  agent.EndWriting();
  const Peer server = Server();
  EXPECT_EQ(server.Rest(), "early");
  server.Send("late");
  server.EndWriting();
  EXPECT_EQ(agent.Rest(), "HTTP/1.1 200 Connection established\r\n\r\nlate");
  EXPECT_EQ(*lookups, 1);

  ASSERT_TRUE(Eventually([&] { return traffic().open == 0; }));
  EXPECT_EQ(Recorded<Connected>().at(0).address, "127.0.0.1");
  const Disconnected ended = Recorded<Disconnected>().at(0);
  EXPECT_EQ(std::tie(ended.from, ended.to), std::tuple("a.0", "web"));
  EXPECT_EQ(std::tie(ended.bytes_out, ended.bytes_in), std::tuple(5, 4));
  EXPECT_EQ(traffic().bytes_out, 5);
}

TEST_F(Proxy, ChecksEveryRequestOfAConnectionBeforeResolvingIt) {
  const Peer agent = Ask("", Format("GET http://X.web.test.:{0}?q HTTP/1.1\r\nHost: other.test\r\n"
                                    "Proxy-Authorization: x\r\n\r\n"
                                    "GET http://other.test:{0}/?token=t HTTP/1.1\r\n\r\n",
                                    port));
  const Peer server = Server();
  EXPECT_EQ(server.Head(), Format("GET /?q HTTP/1.1\r\nHost: x.web.test:{}\r\n\r\n", port));
  server.Send(kNoContent);
  EXPECT_EQ(agent.Head(), kNoContent);
  EXPECT_THAT(agent.Rest(), StartsWith("HTTP/1.1 403 denied: no service has other.test"));
  EXPECT_EQ(server.Rest(), "");
  EXPECT_EQ(*lookups, 1);
  EXPECT_THAT(Recorded<core::Denied>().at(0).error, Not(HasSubstr("token")));
}

TEST_F(Proxy, RefusesAnAllowedNameThatResolvesToLoopback) {
  EXPECT_THAT(Ask("", Format("CONNECT rebound.test:{} HTTP/1.1\r\n\r\n", port)).Rest(),
              AllOf(StartsWith("HTTP/1.1 403"), HasSubstr("loopback address 127.0.0.1")));
  EXPECT_FALSE(ServerWasReached());
  EXPECT_EQ(Recorded<core::Denied>().at(0).to, "rebound");
}

TEST_F(Proxy, DoesNotConnectIfTheLinkGoesDuringTheLookup) {
  std::promise<void> release;
  options.resolve = [count = lookups, gate = release.get_future().share()](const std::string&) {
    ++*count;
    gate.wait();
    return std::vector{*Address::Parse("127.0.0.1")};
  };
  const Peer agent = Ask("", Format("CONNECT x.web.test:{} HTTP/1.1\r\n\r\n", port));
  ASSERT_TRUE(Eventually([&] { return *lookups == 1; }));
  topology.links.erase(topology.links.begin());
  Update();
  EXPECT_EQ(agent.Rest(), "");
  release.set_value();
  const Peer later = Ask("db", "later");
  EXPECT_EQ(Server().Until("later"), "later");
}

TEST_F(Url, ReplacesHeadersAndTakesANewSecretOnTheSameConnection) {
  const Peer agent = Ask("model",
                         "GET /v1/x HTTP/1.1\r\nHost: other.test\r\nX-Api-Key: mine\r\n"
                         "x_api_key: mine\r\nConnection: x-api-key, upgrade\r\nUpgrade: h2c\r\n"
                         "Accept-Encoding: gzip\r\nKept: yes\r\n\r\n");
  const Peer server = Server();
  EXPECT_EQ(server.Head(), Format("GET /v1/x HTTP/1.1\r\nHost: model.test:{}\r\nx-api-key: {}\r\n"
                                  "Accept-Encoding: identity\r\nKept: yes\r\n\r\n",
                                  port, kSecret));
  EXPECT_EQ(traffic().busy, 1);
  server.Send(kNoContent);
  EXPECT_EQ(agent.Head(), kNoContent);
  EXPECT_TRUE(Eventually([&] { return traffic().busy == 0; }));
  EXPECT_EQ(traffic().open, 1);

  Update("rotated");
  agent.Send(kGet);
  EXPECT_THAT(server.Head(), HasSubstr("x-api-key: rotated\r\n"));
}

TEST_F(Url, StreamsBothWaysAtOnce) {
  const Peer agent = Ask(
      "model", "POST /v1 HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  const Peer server = Server();
  EXPECT_THAT(server.Head(), HasSubstr("Expect: 100-continue"));
  server.Send("HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_EQ(agent.Head(), "HTTP/1.1 100 Continue\r\n\r\n");
  agent.Send("6\r\none");
  EXPECT_EQ(server.Until("one\r\n"), "3\r\none\r\n");
  server.Send("HTTP/1.0 200 OK\r\n\r\nfirst");
  EXPECT_THAT(agent.Until("first\r\n"), EndsWith("\r\n\r\n5\r\nfirst\r\n"));
  agent.Send("two\r\n0\r\nX-Api-Key: mine\r\n\r\n");
  EXPECT_EQ(server.Head(), "3\r\ntwo\r\n0\r\n\r\n");
  server.EndWriting();
  EXPECT_EQ(agent.Rest(), "0\r\n\r\n");
}

TEST_F(Url, ReadsNoFurtherThanTheAgentDoes) {
  constexpr size_t kBody = 128 << 20;
  const Peer agent = Ask("model", kGet);
  const Peer server = Server();
  server.Send(Format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", kBody));
  const std::string piece(1 << 16, 'x');
  for (size_t sent = 0; sent < kBody && IsReady(server.fd.get(), POLLOUT, 200);) {
    sent += std::max<ssize_t>(0, send(server.fd.get(), piece.data(), piece.size(), MSG_DONTWAIT));
  }
  EXPECT_LT(traffic().bytes_in, kBody / 16);
}

TEST_F(Url, AnswersHeadWithoutABody) {
  const Peer agent = Ask("model", "HEAD /v1 HTTP/1.0\r\n\r\n");
  const Peer server = Server();
  server.Head();
  server.Send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n");
  EXPECT_EQ(agent.Rest(), "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nConnection: close\r\n\r\n");
}

TEST_F(Url, NeverCompletesAnAnswerThatWasCutShort) {
  const Peer agent = Ask("model", kGet);
  const Peer server = Server();
  server.Send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
  server.EndWriting();
  EXPECT_THAT(agent.Rest(), EndsWith("2\r\nab\r\n"));
}

TEST_F(Url, ConnectsAgainWhenTheOriginHasClosed) {
  const Peer agent = Open("model");
  for (int round = 0; round < 2; ++round) {
    agent.Send(kGet);
    const Peer server = Server();
    server.Head();
    server.Send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    EXPECT_EQ(agent.Head(), kNoContent);
    EXPECT_EQ(server.Rest(), "");
  }
}

TEST_F(Url, LetsTheOriginSeeTheAgentLeave) {
  Peer agent = Ask("model", kGet);
  const Peer server = Server();
  server.Head();
  agent.fd.Reset();
  EXPECT_EQ(server.Rest(), "");
  EXPECT_TRUE(Eventually([&] { return traffic().open == 0; }));
}

TEST_F(Url, MasksAnEchoedSecret) {
  const Peer agent = Ask("model", "GET /v1 HTTP/1.0\r\n\r\n");
  const Peer server = Server();
  server.Send(Format("HTTP/1.1 401 {0}\r\nEcho: {0}\r\n\r\nbad key {0}, sk-", kSecret));
  server.EndWriting();
  EXPECT_THAT(agent.Rest(), AllOf(Not(HasSubstr(kSecret)), EndsWith("key *************, sk-")));
}

TEST_F(Url, SwitchesProtocolsOnlyForAWebSocketThatWasAccepted) {
  const std::string upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
  const Peer agent = Ask("model", "GET /v1 HTTP/1.1\r\n" + upgrade + "GET /x HTTP/1.1\r\n\r\n");
  const Peer server = Server();
  EXPECT_THAT(server.Head(), EndsWith(upgrade));
  server.Send(kNoContent);
  EXPECT_THAT(agent.Rest(), HasSubstr("only the paths under /v1"));
  EXPECT_EQ(server.Rest(), "");

  const Peer plain = Ask("model", kGet);
  const Peer eager = Server();
  eager.Send("HTTP/1.1 101 Switching\r\n" + upgrade);
  EXPECT_THAT(plain.Rest(), StartsWith("HTTP/1.1 502"));
}

TEST_F(Url, RefusesAmbiguousOrOversizedRequests) {
  for (const char* fields :
       {"Content-Length: 1\r\nContent-Length: 2", "Content-Length: 1, 1", "Content-Length: +1",
        "Content-Length: 1\r\nTransfer-Encoding: chunked", "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 1", "Transfer-Encoding: xchunked",
        "Transfer-Encoding:", "Transfer-Encoding : chunked", "A: b\nContent-Length: 1"}) {
    EXPECT_THAT(Ask("model", Format("POST /v1 HTTP/1.1\r\n{}\r\n\r\n", fields)).Rest(),
                StartsWith("HTTP/1.1 400"))
        << fields;
  }
  EXPECT_THAT(Ask("model", "GET /v1 HTTP/1.1\r\nA: " + std::string(70'000, 'a')).Rest(),
              StartsWith("HTTP/1.1 431"));
  EXPECT_FALSE(ServerWasReached());

  const std::string chunked = "POST /v1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  EXPECT_THAT(Ask("model", chunked + "zz\r\n").Rest(), StartsWith("HTTP/1.1 400"));
  // Newer versions of Beast have a lower bound of their own.
  EXPECT_THAT(Ask("model", chunked + "1;" + std::string(70'000, 'a')).Rest(),
              testing::AnyOf(StartsWith("HTTP/1.1 431"), HasSubstr("bad chunk extension")));
}

TEST_F(Url, SaysWhyTheOriginCannotBeReached) {
  shutdown(listener.get(), SHUT_RDWR);
  EXPECT_THAT(Ask("model", kGet).Rest(), AllOf(StartsWith("HTTP/1.1 502"), HasSubstr("refused")));
  EXPECT_THAT(*Recorded<Disconnected>().at(0).error, HasSubstr("refused"));
}

TEST_F(Url, GivesUpOnAHandshakeThatStalls) {
  topology.services[3].url->tls = true;
  options.bounds.connect_time = Duration(20);
  EXPECT_THAT(Ask("model", kGet).Rest(), StartsWith("HTTP/1.1 504"));
}

TEST_F(Relay, IsBusyUntilTheOriginLeaves) {
  const Peer agent = Ask("db", "query");
  const Peer server = Server();
  EXPECT_EQ(server.Until("query"), "query");
  EXPECT_EQ(traffic().busy, 1);
  server.EndWriting();
  EXPECT_EQ(agent.Rest(), "");
  EXPECT_EQ(traffic().busy, 0);
  agent.Send("more");
  EXPECT_EQ(server.Until("more"), "more");
}

TEST_F(Relay, EndsWhenTheAgentHasFinishedAndTheOriginStaysSilent) {
  options.bounds.keep_alive = Duration(10);
  const Peer agent = Open("db");
  const Peer server = Server();
  agent.EndWriting();
  EXPECT_EQ(agent.Rest(), "");
}

TEST_F(Relay, ReachesAnotherAgentOrRecordsWhyNot) {
  topology.links.push_back({.from = "a", .to = "b", .ports = {8000}});
  auto ends = SocketPair();
  options.dial = [&](const std::string& agent, uint16_t number, const auto& done) {
    if (ends.second) return done(std::move(ends.second));
    done(Fail(Code::kFailed, "nothing listens on {}:{}", agent, number));
  };
  const Peer agent = Ask("b", "hello");
  EXPECT_EQ(ends.first.Until("hello"), "hello");
  EXPECT_EQ(Open("b").Rest(), "");
  EXPECT_EQ(Recorded<Disconnected>().at(0).error, "nothing listens on b:8000");
}

TEST_F(Life, LosesOnlyTheConnectionsOfARemovedLink) {
  const Peer tunnel = Ask("", Format("CONNECT x.web.test:{} HTTP/1.1\r\n\r\n", port));
  const Peer web = Server();
  tunnel.Head();
  const Peer relay = Open("db");
  const Peer db = Server();

  topology.links.erase(topology.links.begin());
  Update();
  EXPECT_EQ(tunnel.Rest(), "");
  EXPECT_EQ(web.Rest(), "");
  relay.Send("still");
  EXPECT_EQ(db.Until("still"), "still");

  OnLoop([&] { gateway.reset(); });
  EXPECT_EQ(relay.Rest(), "");
  EXPECT_EQ(db.Rest(), "");
  EXPECT_EQ(Recorded<Disconnected>().size(), 1);
}

TEST_F(Life, HasBoundedConnectionsAndTimeForAHead) {
  options.bounds.connections = 1;
  options.bounds.head_time = Duration(10);
  const Peer slow = Open();
  EXPECT_THAT(Open().Rest(), StartsWith("HTTP/1.1 503"));
  slow.Send("GET http://");
  EXPECT_EQ(slow.Rest(), "");
  EXPECT_TRUE(Eventually([&] {
    const Peer next = Open();
    return !IsReady(next.fd.get(), POLLIN, 0);
  }));
}

TEST_F(Life, CountsTheEventsThatComeTooFast) {
  options.bounds.event_burst = 2;
  options.bounds.events_per_second = 0;
  for (int round = 0; round < 5; ++round) Ask("", "CONNECT no.test:1 HTTP/1.1\r\n\r\n").Rest();
  const Peer relay = Open("db");
  ASSERT_TRUE(Eventually([&] { return Recorded<Connected>().size() == 1; }));
  OnLoop([&] { gateway->CloseAll(); });
  EXPECT_EQ(Recorded<core::Denied>().size(), 2);
  EXPECT_EQ(Recorded<Disconnected>().size(), 1);
  uint64_t left_out = 0;
  for (const Unrecorded& event : Recorded<Unrecorded>()) left_out += event.denials;
  EXPECT_EQ(left_out, 3);
}

}  // namespace
}  // namespace bulkhead::egress
