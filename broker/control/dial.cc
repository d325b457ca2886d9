#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/format.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/core/policy.h"

namespace bulkhead::control {
namespace {

// With every connection of `forward` answered at once, this is well within what a control
// connection may have unsent.
constexpr size_t kMostRead = 128 * kKiB;

Result<core::InstanceRef> RunningPlace(sessions::HostedSession& session, const std::string& agent) {
  BH_ASSIGN(core::InstanceRef place, session.view()->PlaceOfInstance(agent));
  if (place.living) return place;
  return Fail(Code::kStopped, "{} is not running, so it has no server; see `bulkhead ps {}`",
              place.instance, session.name());
}

Result<std::shared_ptr<OpenDial>> FindDial(const OperatorCall& call, const std::string& name) {
  const auto found = call.connection->dials.find(name);
  if (found != call.connection->dials.end()) return found->second;
  return Error{Code::kNotFound, "the connection was closed, or ended when the broker restarted"};
}

// Nothing if it would have to wait, and an empty string at the end or on an error.
std::optional<std::string> TryReceive(const Fd& socket) {
  std::array<char, kMostRead> piece;
  const ssize_t count = recv(socket.get(), piece.data(), piece.size(), 0);
  if (count < 0 && errno == EAGAIN) return std::nullopt;
  return std::string(piece.data(), std::max<ssize_t>(count, 0));
}

}  // namespace

// A connection to a server in a sandbox.
struct OpenDial {
  OpenDial(Loop& loop, Fd connected) : socket(std::move(connected)), watch(loop, socket.get()) {}

  // Waits until the socket is `ready`, with `is_waiting` set meanwhile. Fails on a dial_close.
  Task<Result<void>> Await(Task<> ready, bool& is_waiting) {
    is_waiting = true;
    const auto woken = co_await Unless(closed, std::move(ready));
    is_waiting = false;
    if (!woken) co_return Error{Code::kCancelled, "the connection was closed"};
    co_return {};
  }

  Fd socket;
  Watch watch;
  bool is_writing = false;
  bool is_reading = false;
  AsyncEvent closed;
};

Result<DialCheck::Answer> Handle(OperatorCall& call, const DialCheck& check) {
  BH_ASSIGN(const core::InstanceRef place, RunningPlace(*call.session, check.agent));
  const topologies::Agent* agent = call.session->FindAgent(core::AgentOf(place.instance));
  return DialCheck::Answer{agent != nullptr && agent->sandbox == topologies::SandboxKind::kLocal};
}

Answering<Dial> Handle(OperatorCall& call, const Dial& dial) {
  if (dial.port == 0) co_return Error{Code::kInvalid, "a port is from 1 to 65535"};
  BH_CO_ASSIGN(const core::InstanceRef place, RunningPlace(*call.session, dial.agent));
  const Promise<Result<Fd>> connected;
  call.session->lives().Dial(place.instance, dial.port, connected);
  BH_CO_ASSIGN(Fd socket, co_await connected);
  const std::string name = RandomHex(8);
  call.connection->dials[name] = std::make_shared<OpenDial>(call.broker.loop(), std::move(socket));
  co_return Dial::Answer{name};
}

Task<Result<void>> Handle(OperatorCall& call, const DialWrite& write) {
  BH_CO_ASSIGN(const std::shared_ptr<OpenDial> open, FindDial(call, write.connection));
  if (open->is_writing) co_return Error{Code::kInvalid, "wait for the last dial_write's answer"};
  for (std::string_view unsent = write.data.data; !unsent.empty();) {
    const ssize_t count = send(open->socket.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      unsent.remove_prefix(count);
    } else if (errno == EAGAIN) {
      BH_CO_TRY(co_await open->Await(open->watch.Writable(), open->is_writing));
    } else {
      co_return Error{Code::kGone, "the server takes no more"};
    }
  }
  if (write.end) shutdown(open->socket.get(), SHUT_WR);
  co_return {};
}

Answering<DialRead> Handle(OperatorCall& call, const DialRead& read) {
  BH_CO_ASSIGN(const std::shared_ptr<OpenDial> open, FindDial(call, read.connection));
  if (open->is_reading) co_return Error{Code::kInvalid, "wait for the last dial_read's answer"};
  std::optional<std::string> data;
  while (!(data = TryReceive(open->socket))) {
    BH_CO_TRY(co_await open->Await(open->watch.Readable(), open->is_reading));
  }
  co_return DialRead::Answer{{std::move(*data)}};
}

Result<void> Handle(OperatorCall& call, const DialClose& close) {
  if (const auto open = call.connection->dials.extract(close.connection))
    open.mapped()->closed.Set();
  return {};
}

}  // namespace bulkhead::control
