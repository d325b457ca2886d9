#pragma once

// Locks. Each is named by a board and a key, and belongs to a client until that client unlocks it
// or ends.

#include <map>

#include "broker/core/clients.h"

namespace bulkhead::core {

class Locks {
 public:
  struct Held {
    std::string board;
    std::string key;
    std::string by;
    LifeId life{};
    std::string client;
    std::optional<MessageId> cause;

    BH_FIELDS(board, key, by, life, client, cause)
  };

  Locks(Context& context, Clients& clients);

  TryResult Lock(Call& call, const wire::Lock& lock);
  TryResult Unlock(Call& call, const wire::Unlock& unlock);
  void ReleaseAll(const ClientId& client);
  const Held* Find(const wire::Lock& lock) const;

 private:
  void Release(std::string key);

  Context& context_;
  Clients& clients_;
  std::map<std::string, Held> held_;  // By the key of their rows.
  std::map<ClientId, std::set<std::string>> by_client_;
};

}  // namespace bulkhead::core
