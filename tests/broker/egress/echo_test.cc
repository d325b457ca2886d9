// A secret that an origin sends back, and bodies that are compressed.

#include <zlib.h>

#include "broker/egress/http.h"
#include "broker/egress/mask.h"
#include "tests/broker/egress/rig.h"

namespace bulkhead::egress {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string Deflated(const std::string& plain) {
  uLongf size = compressBound(plain.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(plain.data()), plain.size());
  return packed.substr(0, size);
}

std::string ServerFrame(uint8_t first_byte, const std::string& payload) {
  std::string frame(1, static_cast<char>(first_byte));
  if (payload.size() >= 126) frame += {'\x7e', static_cast<char>(payload.size() >> 8)};
  return frame + static_cast<char>(payload.size()) + payload;
}

class Echo : public Rig {
 protected:
  // What the agent gets of an answer that ends with its connection.
  std::string Answered(const std::string& fields, const std::string& body) {
    const Peer agent = Ask("model", "GET /v1 HTTP/1.0\r\n\r\n");
    const Peer server = Server();
    server.Head();
    server.Send(Format("HTTP/1.1 200 OK\r\n{}\r\n{}", fields, body));
    server.EndWriting();
    return agent.Rest();
  }
};

TEST_F(Echo, IsMaskedInASuccessfulStreamAcrossItsPieces) {
  const Peer agent = Ask("model", "GET /v1 HTTP/1.0\r\n\r\n");
  const Peer server = Server();
  server.Send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\nkey: sk-01\r\n");
  EXPECT_THAT(agent.Until("key: "), EndsWith("key: "));
  server.Send("a\r\n23456789\n\n\r\n");
  EXPECT_EQ(agent.Until("\n\n"), "*************\n\n");
}

TEST_F(Echo, IsMaskedAsJsonAndUrlsSpellIt) {
  Open("model");
  Update("abc/def+gh=");
  EXPECT_THAT(Answered("", R"(abc\/def+gh= abc%2Fdef%2Bgh%3D)"),
              EndsWith("\r\n************ *****************"));
}

TEST_F(Echo, IsMaskedAsJsonThatIsSafeInHtmlSpellsIt) {
  Open("model");
  Update("abc&def+gh=");
  EXPECT_THAT(Answered("", R"(abc\u0026def+gh= abc\u0026def+gh\u003d abc\u0026def\u002Bgh=)"),
              EndsWith("\r\n**************** ********************* *********************"));
}

TEST_F(Echo, IsMaskedInAnAnswerThatIsCompressedUnasked) {
  const std::string filler(100'000, '.');
  const std::string packed = Deflated(filler + kSecret);
  const std::string fields =
      Format("Content-Encoding: deflate\r\nContent-Length: {}\r\n", packed.size());
  EXPECT_THAT(Answered(fields, packed),
              AllOf(Not(HasSubstr("Content-")), EndsWith("\r\n" + filler + "*************")));
  EXPECT_THAT(Answered("Content-Encoding: br\r\n", kSecret),
              AllOf(StartsWith("HTTP/1.1 502"), Not(HasSubstr(kSecret))));
}

TEST_F(Echo, IsMaskedInAWebSocketWhichIsNotCompressed) {
  const std::string upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
  const Peer agent = Ask("model", Format("GET /v1?key={}&a=b HTTP/1.1\r\nSec-WebSocket-Extensions: "
                                         "permessage-deflate\r\n{}",
                                         kPlaceholderKey, upgrade));
  const Peer server = Server();
  EXPECT_THAT(server.Head(), AllOf(StartsWith("GET /v1?a=b HTTP"), Not(HasSubstr("deflate"))));
  server.Send("HTTP/1.1 101 Switching\r\n" + upgrade +
              ServerFrame(0x81, kSecret + std::string("s")));
  agent.Head();
  EXPECT_EQ(agent.Until("s"), ServerFrame(0x81, "*************s"));
}

TEST(WebSocketMask, KeepsFramesAndFollowsFragmentsHoweverTheStreamIsSplit) {
  const auto stream = [](const std::string& key) {
    return ServerFrame(0x01, std::string(300, '.') + key.substr(0, 4)) + ServerFrame(0x89, "ping") +
           ServerFrame(0x00, "") + ServerFrame(0x80, key.substr(4)) + ServerFrame(0x82, "secr") +
           ServerFrame(0x88, "\x03\xf0" + key);
  };
  const std::string sent = stream("secret-key");
  for (const size_t size : {1, 3, 1000}) {
    WebSocketMask mask({"secret-key"});
    std::string received;
    for (size_t at = 0; at < sent.size(); at += size) received += mask.Apply(sent.substr(at, size));
    EXPECT_EQ(received, stream("**********")) << size;
  }
}

// "(failed)" follows what it gave before a failure.
std::string Inflated(const std::string& packed, size_t size) {
  Inflater inflater;
  std::string plain;
  for (size_t at = 0; at < packed.size(); at += size) {
    inflater.Add(packed.substr(at, size), at + size >= packed.size());
    do {
      const Result<std::string> piece = inflater.Next();
      if (!piece) return plain + "(failed)";
      EXPECT_LE(piece->size(), 32 * 1024);
      plain += *piece;
    } while (inflater.pending());
  }
  return plain;
}

TEST(Inflater, GivesBoundedPiecesAndNoticesABodyThatIsCut) {
  const std::string plain(64 * 1024, 'x');
  const std::string packed = Deflated(plain);
  for (const size_t size : {1, 1000}) {
    EXPECT_EQ(Inflated(packed + packed, size), plain + plain);
    EXPECT_THAT(Inflated(packed.substr(0, packed.size() - 1), size), EndsWith("(failed)"));
    EXPECT_EQ(Inflated("plain text", size), "(failed)");
  }
}

}  // namespace
}  // namespace bulkhead::egress
