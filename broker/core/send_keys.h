#pragma once

// What the `key` of a send or an ask remembers, and whether a repeat of the key is the same
// message.

#include "broker/core/context.h"
#include "protocol/wire/calls.h"

namespace bulkhead::core {

class MessageFlow;
class Roster;

// One delivery of a message. A retried dead letter counts its attempts anew, so the time is needed.
struct Attempt {
  MessageId message;
  uint32_t number = 0;
  Instant at;

  BH_FIELDS(message, number, at)
};

// Who used a key, and which messages it was working on.
struct KeyUser {
  std::string instance;
  LifeId life{};
  std::vector<Attempt> attempts;

  BH_FIELDS(instance, life, attempts)
};

// Stored as its fields and then the eight bytes of `message`. The fields are optional as a whole.
struct KeyRecord {
  MessageId message;
  std::optional<uint64_t> digest;  // Without a digest, any content matches.
  KeyUser first;
  // For a reply that comes as mail: who took the request over from `first`, and the last such mail.
  std::optional<KeyUser> successor;
  std::optional<MessageId> mail;

  BH_FIELDS(digest, first, successor, mail)
};

inline std::string RowOfKey(std::string_view sender, std::string_view to, std::string_view key) {
  return Key(Table::kSendKey, AgentOf(sender), to, key);
}

std::optional<KeyRecord> FindKey(const storage::Ledger& ledger, std::string_view row);
void SaveKey(storage::Ledger& ledger, std::string_view row, const KeyRecord& record);

// Covers the body, the attachments and the template. Equal values have one digest, however a client
// packed them and in whatever order it gave a map's keys or the attachments. Digests are stored, so
// the way in which they are computed must not change.
uint64_t DigestOf(const wire::StepSend& send);

// The caller, at work on `cause` if it holds that, and otherwise on all that it holds.
KeyUser UserOf(const Call& call, std::optional<MessageId> cause, const MessageFlow& flow);

// Whether the caller is an agent that does the work of `earlier` again: after that life has ended,
// or in a later attempt at a message that it held.
bool IsRedoing(const Call& call, const KeyUser& earlier, const MessageFlow& flow,
               const Roster& roster);

}  // namespace bulkhead::core
