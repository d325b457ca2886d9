#include "bench/web_client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/format.h"
#include "base/text.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

constexpr char kTextFrame = '\x81';
constexpr char kPingFrame = '\x89';
constexpr char kPongFrame = '\x8a';

}  // namespace

Result<WebClient> WebClient::Connect(uint16_t port, std::string token) {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const timeval timeout{std::chrono::duration_cast<std::chrono::seconds>(kHangTimeout).count(), 0};
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return FailErrno("cannot reach the web server");
  }
  return WebClient(std::move(fd), std::move(token));
}

Result<std::string> WebClient::Take(size_t count) {
  std::string bytes(count, '\0');
  if (count > 0 && recv(socket_.get(), bytes.data(), count, MSG_WAITALL) != std::ssize(bytes)) {
    return Error{Code::kFailed, "the web server closed the connection, or did not answer"};
  }
  return bytes;
}

Result<std::string> WebClient::Post(const std::string& path, const std::string& json) {
  BH_TRY(WriteAll(socket_.get(),
                  Format("POST {} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n"
                         "Content-Length: {}\r\n\r\n{}",
                         path, token_, json.size(), json)));
  std::string response;
  while (const Result<std::string> byte = Take(1)) response += *byte;
  socket_.Reset();
  std::string body = response.substr(std::min(response.find('{'), response.size()));
  if (response.starts_with("HTTP/1.1 2")) return body;
  return Fail(Code::kFailed, "POST {} failed: {}", path, Excerpt(body, 500));
}

Result<void> WebClient::Upgrade(const std::string& path) {
  BH_TRY(WriteAll(socket_.get(),
                  Format("GET {}?token={} HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
                         "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                         "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
                         path, token_)));
  std::string head;
  while (!head.ends_with("\r\n\r\n")) {
    BH_ASSIGN(const std::string byte, Take(1));
    head += byte;
  }
  if (head.starts_with("HTTP/1.1 101")) return {};
  return Fail(Code::kDenied, "the socket was refused: {}", Excerpt(head, 12));
}

Result<void> WebClient::SendFrame(char kind, std::string_view payload) {
  const size_t size = payload.size();
  std::string frame = {kind, static_cast<char>(0x80 | std::min<size_t>(size, 126))};
  if (size >= 126) frame += {static_cast<char>(size >> 8), static_cast<char>(size)};
  return WriteAll(socket_.get(), frame.append(4, '\0').append(payload));  // A mask of zeros.
}

Result<void> WebClient::Send(std::string_view text) { return SendFrame(kTextFrame, text); }

Result<std::string> WebClient::Receive() {
  while (true) {
    BH_ASSIGN(const std::string head, Take(2));
    size_t size = static_cast<uint8_t>(head[1]);
    if (size >= 126) {
      BH_ASSIGN(const std::string digits, Take(size == 126 ? 2 : 8));
      size = 0;
      for (const char digit : digits) size = size << 8 | static_cast<uint8_t>(digit);
    }
    BH_ASSIGN(std::string payload, Take(size));
    if (head[0] == kTextFrame) return payload;
    if (head[0] != kPingFrame) return Error{Code::kFailed, "the web server closed the socket"};
    BH_TRY(SendFrame(kPongFrame, payload));
  }
}

}  // namespace bulkhead::bench
