#include "frontends/web/websocket.h"

#include <utility>  // Boost 1.74 uses std::exchange without including this.

#include <boost/asio/io_context.hpp>
#include <boost/beast/websocket/stream.hpp>

namespace bulkhead::web {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using beast::error_code;

// Beast wants one for its timers, which blocking calls never set.
asio::io_context& IdleContext() {
  static asio::io_context context;
  return context;
}

// A Wire as the blocking stream that Beast reads and writes.
// NOLINTBEGIN(readability-identifier-naming): Beast chooses these names.
struct BeastStream {
  using executor_type = asio::io_context::executor_type;
  static executor_type get_executor() { return IdleContext().get_executor(); }

  template <class Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    error = {};
    const asio::mutable_buffer space = beast::buffers_front(buffers);
    if (space.size() == 0) return 0;
    const Result<size_t> count = wire.read({static_cast<char*>(space.data()), space.size()});
    if (!count) error = asio::error::connection_aborted;
    return count ? *count : 0;
  }
  template <class Buffers>
  size_t write_some(const Buffers& buffers, error_code& error) {
    std::string bytes(asio::buffer_size(buffers), '\0');
    asio::buffer_copy(asio::buffer(bytes), buffers);
    error = wire.write(bytes) ? error_code() : asio::error::connection_aborted;
    return error ? 0 : bytes.size();
  }
  // The forms that throw are only looked for.
  template <class Buffers>
  size_t read_some(const Buffers& buffers);
  template <class Buffers>
  size_t write_some(const Buffers& buffers);

  // Whoever owns the connection closes it.
  friend void teardown(beast::role_type /*role*/, BeastStream& /*layer*/, error_code& error) {
    error = {};
  }

  WebSocket::Wire wire;
};
// NOLINTEND(readability-identifier-naming)

Result<void> Checked(const error_code& error) {
  if (error) return Error{Code::kGone, error.message()};
  return {};
}

}  // namespace

struct WebSocket::State {
  explicit State(Wire wire) : socket(BeastStream{std::move(wire)}) {}

  beast::websocket::stream<BeastStream, /*deflateSupported=*/false> socket;
};

WebSocket::WebSocket(Wire wire, uint64_t max_message)
    : state_(std::make_unique<State>(std::move(wire))) {
  state_->socket.read_message_max(max_message);
  state_->socket.auto_fragment(false);
}

WebSocket::~WebSocket() = default;

Result<void> WebSocket::Accept(const egress::Head& request) {
  beast::websocket::request_type upgrade(beast::http::verb::get, "/", request.http11 ? 11 : 10);
  for (const egress::Field& field : request.fields) {
    // Beast throws on a field of 64 KiB, and none that it needs is long.
    if (field.name.size() + field.value.size() < 1024) upgrade.insert(field.name, field.value);
  }
  error_code error;
  state_->socket.accept(upgrade, error);
  return Checked(error);
}

Result<std::string> WebSocket::Receive() {
  std::string message;
  do {
    std::array<char, 16384> space;
    error_code error;
    const size_t count = state_->socket.read_some(asio::buffer(space), error);
    BH_TRY(Checked(error));
    message.append(space.data(), count);
  } while (!state_->socket.is_message_done());
  return message;
}

Result<void> WebSocket::Send(std::string_view text) {
  error_code error;
  state_->socket.write(asio::const_buffer(text.data(), text.size()), error);
  return Checked(error);
}

Result<void> WebSocket::Ping() {
  error_code error;
  state_->socket.ping({}, error);
  return Checked(error);
}

std::string WebSocket::CloseFrame(uint16_t code, std::string_view reason) {
  std::string frame = {'\x88', static_cast<char>(2 + reason.size()), static_cast<char>(code >> 8),
                       static_cast<char>(code)};
  return frame.append(reason);
}

}  // namespace bulkhead::web
