#include "tests/simulation/world/model.h"

#include <algorithm>

#include "broker/core/policy.h"
#include "protocol/wire/codec.h"

namespace bulkhead::simulation {

// The keys of all the events that the audit reads.
struct Event {
  std::string event;
  MessageId id;
  std::string from;
  std::string to;
  wire::Body body;
  std::optional<std::string> key;
  std::optional<MessageId> copy_of;
  std::optional<MessageId> reply_to;
  uint32_t attempt = 0;
  std::string error;
  wire::Body value;
  uint64_t version = 0;
  std::string agent;

  BH_FIELDS(event, id, from, to, body, key, copy_of, reply_to, attempt, error, value, version,
            agent)
};

namespace {

struct Fate {
  Event sent;
  bool delivered = false;
  bool held = false;
  int endings = 0;
};

}  // namespace

void Require(bool holds, const std::string& what) {
  if (!holds) throw Violation{what};
}

void Model::NoteId(MessageId id, const std::string& token) {
  Require(tokens_.emplace(id, token).first->second == token, id.ToString() + " was used twice");
}

void Model::Acknowledged(const std::string& token, MessageId id,
                         const std::optional<std::string>& key) {
  if (key) keyed_.push_back({token, *key, id});
  if (!key) NoteId(id, token);
  (topology_.durability == topologies::Durability::kDisk ? promised_ : unsynced_).insert(id);
}

void Model::Conflicted(const std::string& token, const std::string& key, MessageId first) {
  keyed_.push_back({token, key, first, /*refused=*/true});
}

void Model::Wrote(const std::string& token, uint64_t if_version, uint64_t version) {
  Require(version == if_version + 1, token + " replaced a version that its writer had not seen");
  if (topology_.durability == topologies::Durability::kDisk) written_.insert(token);
}

void Model::Synced() { promised_.merge(unsynced_); }

void Model::WritesLost() {
  unsynced_.clear();
  holders_.clear();  // A delivery may go ahead of its sync.
  if (topology_.durability == topologies::Durability::kProcess) lock_holder_.clear();
}

uint32_t Model::AttemptsOf(const std::string& address) const {
  for (const topologies::Queue& queue : topology_.queues) {
    if (queue.name == address) return queue.attempts;
  }
  return address == topologies::kOperator ? UINT32_MAX : 3;
}

void Model::Received(const std::string& client, const wire::Message& message) {
  const std::string name = message.id.ToString();
  NoteId(message.id, std::string(*message.body.bytes()));
  Require(message.attempt >= 1 && message.attempt <= AttemptsOf(message.to),
          name + " had too many attempts");
  const auto holder = holders_.find(message.id);
  Require(holder == holders_.end() || holder->second == client,
          name + " was taken from a live holder");
  if (!message.lease_ms) holders_[message.id] = client;
}

void Model::Releasing(const std::string& client, std::optional<MessageId> id) {
  std::erase_if(holders_, [&](const auto& hold) {
    return hold.second == client && hold.first == id.value_or(hold.first);
  });
  if (!id) Unlocking(client);
}

bool Model::IsSureHolder(const std::string& client, MessageId id) const {
  const auto holder = holders_.find(id);
  return holder != holders_.end() && holder->second == client;
}

void Model::Locked(const std::string& client) {
  Require(lock_holder_.empty(), client + " got the lock that " + lock_holder_ + " has");
  lock_holder_ = client;
}

void Model::Unlocking(const std::string& client) {
  if (lock_holder_ == client) lock_holder_.clear();
}

// A failure costs one attempt, being stopped costs none, and only the last makes a dead letter.
void Model::AuditAttempts(const std::vector<Event>& journal) const {
  std::map<MessageId, std::string> addresses;
  std::map<MessageId, uint32_t> spent;
  for (const Event& event : journal) {
    if (event.event == "sent") {
      addresses[event.id] = event.to;
    } else if (event.event == "delivered") {
      Require(event.attempt == ++spent[event.id], event.id.ToString() + " miscounted an attempt");
    } else if (event.event == "returned" && event.error.find("was stopped") != std::string::npos) {
      --spent[event.id];
    } else if (event.event == "dead" && event.error.starts_with("gave up")) {
      Require(spent[event.id] == AttemptsOf(addresses[event.id]),
              event.id.ToString() + " was given up with attempts left");
    }
  }
}

// A key names one message. Other content is refused, unless its sender does earlier work again.
void Model::AuditKeys(const std::vector<Event>& journal) const {
  for (const KeyedSend& send : keyed_) {
    const auto first = std::ranges::find_if(journal, [&](const Event& event) {
      return event.event == "sent" && event.id == send.answer;
    });
    if (first == journal.end()) continue;  // It was lost before it was synced.
    Require(first->key == send.key, send.token + " was answered with another key's message");
    const bool is_same = first->body.bytes() == send.token;
    Require(!send.refused || !is_same, send.token + " conflicts with itself");
    if (send.refused || is_same) continue;
    const bool was_redone = std::any_of(first, journal.end(), [&](const Event& event) {
      return (event.event == "ended" && event.agent == first->from) ||
             (event.event == "returned" && event.from == first->from);
    });
    Require(was_redone && first->from != topologies::kOperator,
            send.token + " was dropped for its key, and its sender was not told");
  }
}

void Model::AuditBoard(const std::vector<Event>& journal) const {
  std::set<std::string> tokens;
  for (const Event& event : journal) {
    if (event.event != "board") continue;
    const std::string token(*event.value.bytes());
    Require(tokens.insert(token).second, token + " was written twice");
    Require(!refused_.contains(token), token + " was written, and its writer told that it was not");
    Require(event.version == tokens.size(), token + " has a version out of turn");
  }
  Require(std::ranges::includes(tokens, written_), "a board write was acknowledged and lost");
}

void Model::Audit(const std::vector<wire::Body>& journal) const {
  std::vector<Event> events;
  events.reserve(journal.size());
  for (const wire::Body& event : journal) events.push_back(*wire::Decode<Event>(event.packed()));
  AuditMessages(events);
  AuditAttempts(events);
  AuditKeys(events);
  AuditBoard(events);
}

void Model::AuditMessages(const std::vector<Event>& journal) const {
  std::map<MessageId, Fate> fates;
  std::set<std::string> tokens;
  std::set<std::string> keys;
  std::map<std::string, uint64_t> last_sent;        // By sending client and address.
  std::map<std::string, MessageId> last_delivered;  // By sender and reader.
  for (const Event& event : journal) {
    if (event.id == MessageId{}) continue;
    const std::string name = event.id.ToString();
    Fate& fate = fates[event.id];
    if (event.event == "sent") {
      fate.sent = event;
      if (event.reply_to) continue;
      const std::string token(*event.body.bytes());
      Require(tokens.insert(token).second, token + " was sent twice");
      Require(
          !event.key ||
              keys.insert(std::string(core::AgentOf(event.from)) + event.to + *event.key).second,
          "a key was sent twice");
      if (token.find('>') != std::string::npos) continue;
      uint64_t& last = last_sent[token.substr(0, token.find(':')) + event.to];
      const uint64_t number = std::stoull(token.substr(token.find(':') + 1));
      Require(std::exchange(last, number) < number, token + " overtook an earlier send");
    } else if (event.event == "delivered") {
      Require(!std::exchange(fate.held, true) && fate.endings == 0, name + " had two holders");
      if (std::exchange(fate.delivered, true)) continue;
      MessageId& last =
          last_delivered[fates[event.copy_of.value_or(event.id)].sent.from + ">" + event.to];
      Require(std::exchange(last, event.id) < event.id, name + " was first delivered out of order");
    } else if (event.event == "returned") {
      Require(std::exchange(fate.held, false), name + " came back from nobody");
    } else {
      ++fate.endings;
      const bool settled = event.event == "acked" || event.event == "replied";
      Require(!settled || fate.held || fate.sent.to == "news", name + " was settled unheld");
    }
  }
  for (const auto& [id, fate] : fates) {
    Require(fate.endings == 1, id.ToString() + " ended " + std::to_string(fate.endings) + " times");
  }
  for (const std::set<MessageId>* ids : {&promised_, &unsynced_}) {
    for (const MessageId id : *ids)
      Require(fates.contains(id), id.ToString() + " was acknowledged and lost");
  }
}

}  // namespace bulkhead::simulation
