#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/fd.h"
#include "protocol/control/inside_calls.h"

namespace bulkhead::cli {

// Carries the clients of some listeners to a server in a sandbox, through the control API. A
// restart of the broker resets the connections that are open, and later ones go through. Only this
// process's user and root may connect.
class Forwarder {
 public:
  Forwarder(agentlink::Channel& channel, std::vector<Fd> listeners, control::Dial dial)
      : channel_(channel), listeners_(std::move(listeners)), dial_(std::move(dial)) {}

  // Until `stop` is readable.
  Result<void> Run(int stop);

 private:
  // Each direction has at most one piece on its way, so a slow reader holds back its writer.
  struct Client {
    Fd socket;
    std::string connection;  // Once it is dialed.
    std::optional<agentlink::CallId> reading;
    std::optional<agentlink::CallId> writing;
    std::string unsent;  // For the socket.
    bool client_ended = false;
    bool server_ended = false;
    bool server_deaf = false;
  };
  using Clients = std::list<Client>;

  Result<void> Watch(const Fd& socket);
  void TakeEvents();
  void Accept();
  void Take(const agentlink::Answered& answered);
  Result<void> Take(Client& client, const agentlink::Answered& answered);
  void NoteRefusal(const std::string& reason);
  void Pump(Clients::iterator client);
  bool ToClient(Client& client);
  bool ToServer(Client& client);
  void Drop(Clients::iterator client, bool reset);

  agentlink::Channel& channel_;
  std::vector<Fd> listeners_;
  control::Dial dial_;
  Fd events_;  // An epoll descriptor, since a channel waits only for what is readable.
  Clients clients_;
  std::map<int, Clients::iterator> by_socket_;
  std::map<agentlink::CallId, Clients::iterator> by_call_;
  std::string last_refusal_;
};

}  // namespace bulkhead::cli
