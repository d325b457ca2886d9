#pragma once

// As much of HTTP and WebSocket as a benchmark needs to call `bulkhead web` on the loopback.

#include "base/fd.h"
#include "protocol/wire/json.h"

namespace bulkhead::bench {

template <class T>
Result<T> FromJson(std::string_view text) {
  BH_ASSIGN(const std::string packed, cli::JsonToPacked(text));
  return wire::Decode<T>(packed);
}

// One connection. A wait of over kHangTimeout fails.
class WebClient {
 public:
  static Result<WebClient> Connect(uint16_t port, std::string token);

  // Gives the body of a success, and closes the connection.
  Result<std::string> Post(const std::string& path, const std::string& json);

  Result<void> Upgrade(const std::string& path);
  Result<void> Send(std::string_view text);  // Of less than 64 KiB.
  Result<std::string> Receive();

 private:
  WebClient(Fd socket, std::string token) : socket_(std::move(socket)), token_(std::move(token)) {}

  Result<std::string> Take(size_t count);
  Result<void> SendFrame(char kind, std::string_view payload);

  Fd socket_;
  std::string token_;
};

}  // namespace bulkhead::bench
