#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "protocol/wire/messages.h"
#include "topologies/model.h"

namespace bulkhead::simulation {

using wire::MessageId;

// A promise was broken.
struct Violation {
  std::string what;
};

struct Event;

void Require(bool holds, const std::string& what);

// What clients were told, to hold against each other as it happens and against the journal at the
// end. Every message has a body of its own, its token: "SENDER:N", where N counts up.
class Model {
 public:
  explicit Model(const topologies::Topology& topology) : topology_(topology) {}

  void Acknowledged(const std::string& token, MessageId id, const std::optional<std::string>& key);
  // A send was refused, since its key names the message `first`.
  void Conflicted(const std::string& token, const std::string& key, MessageId first);
  void Received(const std::string& client, const wire::Message& message);
  // From now on the client's holds, or this one, may end at any time.
  void Releasing(const std::string& client, std::optional<MessageId> id = {});
  bool IsSureHolder(const std::string& client, MessageId id) const;

  // To the one key that all write, each on condition of the version that it last saw.
  void Wrote(const std::string& token, uint64_t if_version, uint64_t version);
  void Refused(const std::string& token) { refused_.insert(token); }

  void Locked(const std::string& client);
  void Unlocking(const std::string& client);

  // The store has forgotten what was not synced.
  void WritesLost();
  void Synced();

  // Everything has drained.
  void Audit(const std::vector<wire::Body>& journal) const;

 private:
  struct KeyedSend {
    std::string token;
    std::string key;
    MessageId answer;
    bool refused = false;
  };

  void NoteId(MessageId id, const std::string& token);
  uint32_t AttemptsOf(const std::string& address) const;
  void AuditMessages(const std::vector<Event>& journal) const;
  void AuditAttempts(const std::vector<Event>& journal) const;
  void AuditKeys(const std::vector<Event>& journal) const;
  void AuditBoard(const std::vector<Event>& journal) const;

  const topologies::Topology& topology_;
  std::map<MessageId, std::string> tokens_;
  std::set<MessageId> promised_;  // Must never be lost.
  std::set<MessageId> unsynced_;  // Acknowledged under `process`, and may be.
  std::map<MessageId, std::string> holders_;
  std::set<std::string> written_;  // To the board, and never to be lost.
  std::set<std::string> refused_;
  std::vector<KeyedSend> keyed_;
  std::string lock_holder_;
};

}  // namespace bulkhead::simulation
