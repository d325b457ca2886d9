#pragma once

// The kinds of row in a session's ledger. The letters, and the keys after them, are the stored
// format.

#include <string>

#include "protocol/control/events.h"
#include "protocol/wire/codec.h"
#include "storage/keys.h"
#include "storage/ledger.h"

namespace bulkhead::core {

enum class Table : char {
  kArtifact = 'a',     // ref: GrantedArtifact
  kBoardEntry = 'b',   // board, key: BoardWritten
  kContent = 'c',      // id: Sent
  kDeadLetter = 'd',   // id: MessageRecord
  kBoard = 'e',        // board: its revision and size
  kSettled = 'f',      // id: Settled. Expires, unless it is of a request with a key.
  kGrant = 'g',        // instance, ref
  kInFlight = 'h',     // id: MessageRecord, once delivered
  kInstance = 'i',     // name: Instance
  kChain = 'j',        // id: Chain, once delivered. Expires.
  kHolder = 'k',       // life, client: its process
  kLane = 'l',         // mailbox, sender, address, kind, template: its size and head
  kTicket = 'm',       // id: MessageRecord, when not in flight
  kCounter = 'n',      // name: a number
  kOutcome = 'o',      // life, client, call: Outcome
  kUncollected = 'p',  // id: Settled, until its asker has had it
  kBacklog = 'q',      // the lane's key, id
  kProgress = 'r',     // instance: its life, counts and last message, if later than its row's
  kAccount = 's',      // agent, or none for the session: what its budget has counted
  kPiece = 't',        // id, number: streamed bytes. Expires.
  kPending = 'u',      // id: the link and size of a message that waits for approval
  kKeptVolume = 'v',   // volume
  kBoardChange = 'w',  // board, revision: BoardWritten. Expires.
  kLock = 'x',         // board, key: its holder
  kSendKey = 'y',      // agent, address, key: KeyRecord
  kSession = 'z',      // its state
};

// A name ends with a zero byte, so that no key is taken for the prefix of a longer name's.
inline void AppendPart(std::string& key, std::string_view name) { key.append(name) += '\0'; }
inline void AppendPart(std::string& key, uint64_t number) { storage::AppendNumber(key, number); }
inline void AppendPart(std::string& key, MessageId id) { AppendPart(key, id.value); }
inline void AppendPart(std::string& key, LifeId life) {
  AppendPart(key, static_cast<uint64_t>(life));
}

template <class... Parts>
std::string Key(Table table, const Parts&... parts) {
  std::string key;
  if constexpr (sizeof...(parts) > 1) key.reserve(80);
  key += static_cast<char>(table);
  (AppendPart(key, parts), ...);
  return key;
}

template <class T>
T DecodeRow(std::string_view value) {
  Result<T> row = wire::Decode<T>(value);
  if (!row) storage::ThrowDamaged("a row cannot be read: " + row.error().message);
  return std::move(*row);
}

template <class T>
std::optional<T> DecodeIfAny(const std::optional<std::string>& value) {
  if (!value) return std::nullopt;
  return DecodeRow<T>(*value);
}

// A stored number.
class Counter {
 public:
  Counter(storage::Ledger& ledger, std::string_view name)
      : ledger_(ledger),
        key_(Key(Table::kCounter, name)),
        value_(storage::LastNumber(ledger.Get(key_).value_or(""))) {}

  uint64_t value() const { return value_; }
  uint64_t Add(int64_t amount) {
    value_ += amount;
    ledger_.Put(key_, storage::NumberedKey("", value_));
    return value_;
  }

 private:
  storage::Ledger& ledger_;
  std::string key_;
  uint64_t value_;
};

}  // namespace bulkhead::core
