#include "frontends/cli/forwarder.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

#include "agentlink/supervisor/loopback.h"
#include "agentlink/supervisor/peer_user.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/units.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {
namespace {

// More clients wait to be accepted.
constexpr size_t kMostClients = 256;
constexpr size_t kForwardedPiece = 128 * kKiB;

}  // namespace

Result<void> Forwarder::Run(int stop) {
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

// Only changes are reported, so whatever makes room for more must also try again.
Result<void> Forwarder::Watch(const Fd& socket) {
  epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.fd = socket.get()}};
  if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0) return {};
  return FailErrno("cannot wait for connections");
}

void Forwarder::TakeEvents() {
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

void Forwarder::Accept() {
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

void Forwarder::Take(const agentlink::Answered& answered) {
  const auto call = by_call_.extract(answered.call);
  if (!call) return;
  if (Take(*call.mapped(), answered)) return Pump(call.mapped());
  Drop(call.mapped(), /*reset=*/true);
  Accept();
}

Result<void> Forwarder::Take(Client& client, const agentlink::Answered& answered) {
  if (answered.call == client.writing) {
    client.writing.reset();
    // What the server has already sent must still arrive.
    client.server_deaf = answered.failure.has_value();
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
void Forwarder::NoteRefusal(const std::string& reason) {
  if (std::exchange(last_refusal_, reason) != reason && !reason.empty()) Note(reason);
}

void Forwarder::Pump(Clients::iterator client) {
  if (client->connection.empty()) return;
  const bool broken = !ToClient(*client) || !ToServer(*client);
  for (const auto& call : {client->reading, client->writing}) {
    if (call) by_call_[*call] = client;
  }
  const bool sent_all = client->server_deaf || (client->client_ended && !client->writing);
  if (!broken && !(sent_all && client->server_ended)) return;
  Drop(client, broken);
  Accept();
}

// These two are false when the client has gone.
bool Forwarder::ToClient(Client& client) {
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

bool Forwarder::ToServer(Client& client) {
  if (client.writing || client.client_ended) return true;
  std::array<char, kForwardedPiece> piece;
  const ssize_t count = recv(client.socket.get(), piece.data(), piece.size(), 0);
  if (count < 0) return errno == EAGAIN;
  client.client_ended = count == 0;
  // It goes to a deaf server too, since the client may not read until it has written.
  client.writing = channel_.Start(control::DialWrite{
      client.connection, {std::string(piece.data(), count)}, client.client_ended});
  return true;
}

void Forwarder::Drop(Clients::iterator client, bool reset) {
  if (reset) supervisor::ResetOnClose(client->socket);
  if (!client->connection.empty()) channel_.Start(control::DialClose{client->connection});
  std::erase_if(by_call_, [&](const auto& call) { return call.second == client; });
  by_socket_.erase(client->socket.get());
  clients_.erase(client);
}

}  // namespace bulkhead::cli
