#pragma once

// The server's end of a WebSocket, for one thread.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/result.h"
#include "broker/egress/http.h"

namespace bulkhead::web {

class WebSocket {
 public:
  struct Wire {
    // Gives at least one byte. While it waits, it may call Send and Ping.
    std::function<Result<size_t>(std::span<char>)> read;
    std::function<Result<void>(std::string_view)> write;
  };

  WebSocket(Wire wire, uint64_t max_message);
  ~WebSocket();

  // Answers the request, with a refusal if it is no valid upgrade.
  Result<void> Accept(const egress::Head& request);
  // The next message. It fails when the socket has closed.
  Result<std::string> Receive();
  Result<void> Send(std::string_view text);
  Result<void> Ping();

  // The last bytes to write, with a reason of under 124 bytes. Beast would send none after a
  // Receive that Wire::read has failed, which is how the server ends one.
  static std::string CloseFrame(uint16_t code, std::string_view reason);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bulkhead::web
