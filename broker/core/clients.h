#pragma once

// Which client is on which connection, and what each client's calls have done, so that a repeated
// call does nothing.
//
// A client ends when its connection closes. A broker's restart closes them all and ends none, so a
// client that holds something is stored with its process, and lasts as long as that process does.

#include <map>
#include <set>

#include "base/process.h"
#include "broker/core/context.h"

namespace bulkhead::core {

class Clients {
 public:
  explicit Clients(Context& context);

  // The name of a client whose calls give none. It does not outlast the connection.
  static std::string Unnamed(ConnectionId connection);
  static bool IsUnnamed(std::string_view name) { return name.starts_with('#'); }

  // Notes a call's client and `done` mark. Returns the call's outcome if it is a repeat.
  Result<std::optional<CallOutcome>> Admit(const Call& call, std::optional<uint64_t> done,
                                           const ProcessId& process);
  void Remember(const Call& call);
  void NoteHolding(const ClientId& id);
  // NoteHolding for a client that has been given mail.
  void NoteReading(const ClientId& id, bool serial);
  // The life's only client that has been given mail, if that handles one message at a time.
  std::optional<std::string> SerialReaderOf(LifeId life) const;

  std::vector<ClientId> On(ConnectionId connection) const;
  std::vector<ClientId> Of(LifeId life) const;
  // The clients that have not come back since a restart, with their processes.
  std::vector<std::pair<ClientId, ProcessId>> Absent() const;

  // Returns whether the client may hold something. Its outcomes stay until they are forgotten.
  bool End(const ClientId& id);
  void ForgetOutcomes(const ClientId& id);
  void ForgetOutcomes(LifeId life);

 private:
  struct Client {
    std::optional<ConnectionId> connection;
    ProcessId process;
    bool holding = false;
    bool reading = false;
    bool serial = false;
    uint64_t done = 0;
    std::map<uint64_t, CallOutcome> outcomes;
  };

  void Attach(const ClientId& id, Client& client, ConnectionId connection);
  void StoreHolder(const ClientId& id, Client& client);
  void Pass(const ClientId& id, Client& client, uint64_t done);

  Context& context_;
  std::map<ClientId, Client> clients_;
  std::set<std::pair<ConnectionId, ClientId>> by_connection_;
  std::map<LifeId, uint64_t> remembered_;  // How many clients and outcomes each life has in memory.
};

}  // namespace bulkhead::core
