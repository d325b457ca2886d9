#include "broker/core/send_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "broker/core/roster.h"

namespace bulkhead::core {
namespace {

constexpr size_t kIdBytes = sizeof(uint64_t);
constexpr size_t kMostAttemptsNoted = 64;  // As many as one `recv` gives.

uint64_t HashBytes(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t HashNumber(uint64_t number, uint64_t seed) {
  return HashBytes(storage::NumberedKey("", number), seed);
}

// A body's nesting has been checked against limits.nesting, which bounds the recursion.
uint64_t HashValue(wire::Reader& reader, uint64_t seed) {
  using Type = wire::Token::Type;
  const wire::Token token = reader.Next().value_or(wire::Token());
  switch (token.type) {
    case Type::kStr:
    case Type::kBin:
      return HashBytes(token.bytes, HashBytes("bytes", seed));
    case Type::kUint:
    case Type::kInt:
      return HashNumber(token.number, HashBytes(token.type == Type::kInt ? "-" : "+", seed));
    case Type::kFloat:
      // JavaScript cannot tell 2.0 from 2.
      if (std::abs(token.real) < 0x1p63 && token.real == std::trunc(token.real)) {
        return HashNumber(static_cast<int64_t>(token.real),
                          HashBytes(token.real < 0 ? "-" : "+", seed));
      }
      return HashNumber(std::bit_cast<uint64_t>(token.real), HashBytes("float", seed));
    case Type::kArray:
      seed = HashNumber(token.number, HashBytes("list", seed));
      for (uint64_t i = 0; i < token.number; ++i) seed = HashValue(reader, seed);
      return seed;
    case Type::kMap: {
      uint64_t sum = 0;
      for (uint64_t i = 0; i < token.number; ++i) sum += HashValue(reader, HashValue(reader, 0));
      return HashNumber(sum, HashBytes("map", seed));
    }
    case Type::kBool:
      return HashBytes(token.number != 0 ? "true" : "false", seed);
    default:
      return HashBytes("nil", seed);
  }
}

}  // namespace

std::optional<KeyRecord> FindKey(const storage::Ledger& ledger, std::string_view row) {
  const std::optional<std::string> value = ledger.Get(row);
  if (!value) return std::nullopt;
  KeyRecord record;
  if (value->size() > kIdBytes) {
    record = DecodeRow<KeyRecord>(std::string_view(*value).substr(0, value->size() - kIdBytes));
  }
  record.message = {storage::LastNumber(*value)};
  return record;
}

void SaveKey(storage::Ledger& ledger, std::string_view row, const KeyRecord& record) {
  ledger.Put(row, storage::NumberedKey(wire::Encode(record), record.message.value));
}

uint64_t DigestOf(const wire::StepSend& send) {
  uint64_t attachments = 0;
  for (const wire::Attachment& attachment : send.artifacts) {
    attachments += HashBytes(attachment.ref, HashBytes(attachment.name, attachment.executable));
  }
  wire::Reader body(send.body.packed());
  return HashValue(body, HashBytes(send.template_.value_or(""), attachments));
}

KeyUser UserOf(const Call& call, std::optional<MessageId> cause, const MessageFlow& flow) {
  KeyUser user{call.caller, call.client.life};
  if (user.life == kOperatorLife) return user;
  const auto note = [&](MessageId id) {
    const std::optional<MessageRecord> record = flow.table().Find(id);
    if (!record || !record->delivery || record->delivery->life != user.life) return;
    user.attempts.push_back({id, record->attempt, record->delivery->at});
  };
  if (cause) note(*cause);
  if (!user.attempts.empty()) return user;
  std::vector<MessageId> held = flow.table().HeldBy(user.life);
  held.resize(std::min(held.size(), kMostAttemptsNoted));
  std::ranges::for_each(held, note);
  return user;
}

bool IsRedoing(const Call& call, const KeyUser& earlier, const MessageFlow& flow,
               const Roster& roster) {
  const auto caller = roster.living().find(call.client.life);
  if (caller == roster.living().end()) return false;
  if (!roster.living().contains(earlier.life)) return true;
  return std::ranges::any_of(earlier.attempts, [&](const Attempt& attempt) {
    if (const std::optional<MessageRecord> record = flow.table().Find(attempt.message)) {
      const std::optional<Delivery>& last = record->delivery;
      return last && last->life == call.client.life &&
             (record->attempt != attempt.number || last->at != attempt.at);
    }
    // A later attempt may acknowledge the message first, and do the work afterwards.
    if (caller->second->last_received != attempt.message) return false;
    const std::optional<Settled> settled = flow.FindSettled(attempt.message);
    return settled && settled->attempt != attempt.number;
  });
}

}  // namespace bulkhead::core
