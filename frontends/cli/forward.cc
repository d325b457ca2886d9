// The command `forward`, which makes a server in a sandbox reachable on the host's loopback.

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <charconv>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/channel/channel.h"
#include "agentlink/supervisor/loopback.h"
#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/interruption.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/calls.h"
#include "protocol/control/sandbox_calls.h"

namespace bulkhead::cli {
namespace {

// Past this many, clients wait to be accepted.
constexpr size_t kMostClients = 256;
constexpr size_t kForwardedPiece = 128 * kKiB;

// Carries the clients of some listeners to a server in a sandbox, through the control API. A
// restart of the broker resets the connections that are open, and later ones go through. Only this
// process's user and root may connect.
class Forwarder {
 public:
  Forwarder(agentlink::Channel& channel, std::vector<Fd> listeners, control::Dial dial)
      : channel_(channel), listeners_(std::move(listeners)), dial_(std::move(dial)) {}

  // Runs until `stop` is readable.
  Result<void> Run(int stop) {
    events_.Reset(epoll_create1(EPOLL_CLOEXEC));
    for (const Fd& listener : listeners_) BH_TRY(Watch(listener));
    const agentlink::CallId removal = channel_.Start(control::Tie{});
    const std::array wake = {stop, events_.get()};
    for (pollfd stopped{stop, POLLIN, 0}; poll(&stopped, 1, 0) <= 0;) {
      TakeEvents();
      BH_ASSIGN(const std::optional<agentlink::Answered> answered, channel_.Next({}, wake));
      if (answered && answered->call == removal) {
        return answered->failure ? answered->failure->ToError()
                                 : Error{Code::kNotFound, "the session was removed"};
      }
      if (answered) Take(*answered);
    }
    while (!clients_.empty()) Drop(clients_.begin(), /*reset=*/true);
    return {};
  }

 private:
  // Each direction has at most one piece on its way, so a slow reader holds back its writer.
  struct Client {
    Fd socket;
    std::string connection;  // The connection's id, once it is dialed.
    std::optional<agentlink::CallId> reading;
    std::optional<agentlink::CallId> writing;
    std::string unsent;  // The bytes that wait to be written to the socket.
    bool client_ended = false;
    bool server_ended = false;
    bool server_stopped_reading = false;
  };
  using Clients = std::list<Client>;

  // Watching is edge-triggered, so whatever makes room for more data must also try to move it.
  Result<void> Watch(const Fd& socket) {
    epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.fd = socket.get()}};
    if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0) return {};
    return FailErrno("cannot wait for connections");
  }

  void TakeEvents() {
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(events_.get(), events.data(), events.size(), 0);
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      const auto found = by_socket_.find(event.data.fd);
      if (found == by_socket_.end()) {
        Accept();
      } else if ((event.events & EPOLLERR) != 0 && !found->second->connection.empty()) {
        Drop(found->second, /*reset=*/true);
        Accept();
      } else {
        Pump(found->second);
      }
    }
  }

  void Accept() {
    for (const Fd& listener : listeners_) {
      while (clients_.size() < kMostClients) {
        Result<Fd> socket = supervisor::AcceptClient(listener);
        if (!socket) NoteError(socket.error());
        if (!socket || !*socket) break;
        if (const Result<void> own = supervisor::CheckPeerIsOwnUser(*socket); !own) {
          NoteRefusal("refused a connection: " + own.error().message);
          supervisor::ResetOnClose(*socket);
          continue;
        }
        if (!Watch(*socket)) break;
        const auto client = clients_.insert(clients_.end(), Client{std::move(*socket)});
        by_socket_[client->socket.get()] = client;
        by_call_[channel_.Start(dial_)] = client;
      }
    }
  }

  void Take(const agentlink::Answered& answered) {
    const auto call = by_call_.extract(answered.call);
    if (!call) return;
    if (Take(*call.mapped(), answered)) return Pump(call.mapped());
    Drop(call.mapped(), /*reset=*/true);
    Accept();
  }

  Result<void> Take(Client& client, const agentlink::Answered& answered) {
    if (answered.call == client.writing) {
      client.writing.reset();
      // What the server has already sent must still arrive.
      client.server_stopped_reading = answered.failure.has_value();
    } else if (answered.call == client.reading) {
      client.reading.reset();
      BH_ASSIGN(auto page, answered.As<control::DialRead::Answer>());
      client.unsent = std::move(page.data.data);
      client.server_ended = client.unsent.empty();
      if (client.server_ended) shutdown(client.socket.get(), SHUT_WR);
    } else {
      const auto dialed = answered.As<control::Dial::Answer>();
      NoteRefusal(dialed ? "" : dialed.error().message);
      BH_TRY(dialed);
      client.connection = dialed->connection;
    }
    return {};
  }

  // Prints a reason once, however many connections in a row have it. It is empty after a success.
  void NoteRefusal(const std::string& reason) {
    if (std::exchange(last_refusal_, reason) != reason && !reason.empty()) Note(reason);
  }

  void Pump(Clients::iterator client) {
    if (client->connection.empty()) return;
    const bool broken = !ToClient(*client) || !ToServer(*client);
    for (const auto& call : {client->reading, client->writing}) {
      if (call) by_call_[*call] = client;
    }
    const bool sent_all =
        client->server_stopped_reading || (client->client_ended && !client->writing);
    if (!broken && !(sent_all && client->server_ended)) return;
    Drop(client, broken);
    Accept();
  }

  // ToClient and ToServer return false when the client has gone.
  bool ToClient(Client& client) {
    while (!client.unsent.empty()) {
      const ssize_t count =
          send(client.socket.get(), client.unsent.data(), client.unsent.size(), MSG_NOSIGNAL);
      if (count < 0) return errno == EAGAIN;
      client.unsent.erase(0, count);
    }
    if (!client.reading && !client.server_ended) {
      client.reading = channel_.Start(control::DialRead{client.connection});
    }
    return true;
  }

  bool ToServer(Client& client) {
    if (client.writing || client.client_ended) return true;
    std::array<char, kForwardedPiece> piece;
    const ssize_t count = recv(client.socket.get(), piece.data(), piece.size(), 0);
    if (count < 0) return errno == EAGAIN;
    client.client_ended = count == 0;
    // Input is read even after the server has stopped reading, since the client may not read until
    // it has written.
    client.writing = channel_.Start(control::DialWrite{
        client.connection, {std::string(piece.data(), count)}, client.client_ended});
    return true;
  }

  void Drop(Clients::iterator client, bool reset) {
    if (reset) supervisor::ResetOnClose(client->socket);
    if (!client->connection.empty()) channel_.Start(control::DialClose{client->connection});
    std::erase_if(by_call_, [&](const auto& call) { return call.second == client; });
    by_socket_.erase(client->socket.get());
    clients_.erase(client);
  }

  agentlink::Channel& channel_;
  std::vector<Fd> listeners_;
  control::Dial dial_;
  Fd events_;  // An epoll descriptor, since a channel waits only for what is readable.
  Clients clients_;
  std::map<int, Clients::iterator> by_socket_;
  std::map<agentlink::CallId, Clients::iterator> by_call_;
  std::string last_refusal_;
};

struct PortPair {
  std::optional<uint16_t> local;
  uint16_t inside = 0;
};

std::optional<uint16_t> ParsePort(std::string_view text) {
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  return error == std::errc() && end == text.end() ? std::optional(port) : std::nullopt;
}

Result<PortPair> ParsePorts(std::string_view text) {
  const size_t colon = text.find(':');
  const bool has_local = colon != std::string_view::npos;
  const PortPair ports{has_local ? ParsePort(text.substr(0, colon)) : std::nullopt,
                       ParsePort(has_local ? text.substr(colon + 1) : text).value_or(0)};
  if (ports.inside != 0 && ports.local.has_value() == has_local) return ports;
  return Fail(Code::kInvalid,
              "\"{}\" is not PORT or LOCAL:PORT; a port is from 1 to 65535, and LOCAL may be 0 for "
              "any free one",
              Excerpt(text));
}

// On the host's loopback, the server's own port would lead back here.
Result<std::vector<Fd>> Listen(const PortPair& ports, bool on_host) {
  if (!ports.local) {
    auto same = supervisor::ListenOnLoopback(on_host ? 0 : ports.inside);
    return same ? std::move(same) : supervisor::ListenOnLoopback(0);
  }
  if (on_host && ports.local == ports.inside) {
    return Error{Code::kInvalid, "the agent has no sandbox, so that port is already the host's"};
  }
  auto listeners = supervisor::ListenOnLoopback(*ports.local);
  if (listeners) return listeners;
  return Fail(Code::kFailed, "{}; choose another, or 0:{} for any free one",
              listeners.error().message, ports.inside);
}

Result<int> Forward(const Arguments& arguments) {
  const std::string& agent = arguments.Text("AGENT");
  BH_ASSIGN(const PortPair ports, ParsePorts(arguments.Text("PORT")));
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  BH_ASSIGN(const auto checked, channel->Call(control::DialCheck{agent}));
  BH_ASSIGN(std::vector<Fd> listeners, Listen(ports, checked.on_host));
  BH_TRY(PrintLine(Format("127.0.0.1:{}", supervisor::PortOf(listeners[0]))));
  Note(Format("forwarding to port {} of {}; Ctrl-C stops it", ports.inside, agent));
  return ZeroOrError(
      Forwarder(*channel, std::move(listeners), {agent, ports.inside}).Run(interruption.fd()));
}

}  // namespace

Command ForwardCommand() {
  return {
      .name = "forward",
      .summary = "Reach a server that an agent runs",
      .details =
          "Listens on the host's loopback, prints the address, and goes on until Ctrl-C. "
          "Without LOCAL it takes the same port if it can, and otherwise any free one.",
      .example = "bulkhead forward review coder 8000\nbulkhead forward review coder 9000:8000",
      .parameters = {SessionParameter(), Parameter::Positional("AGENT", "The agent or instance"),
                     Parameter::Positional("PORT", "The server's port, or LOCAL:PORT")},
      .run = Forward};
}

}  // namespace bulkhead::cli
