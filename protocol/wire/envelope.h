#pragma once

// The keys that a frame has beside those of its call or answer.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "protocol/wire/messages.h"

namespace bulkhead::wire {

// Views point into the frame, or into whatever it is being encoded from.
struct CallHeader {
  static constexpr auto kKeys =
      std::to_array<std::string_view>({"id", "op", "client", "done", "quiet", "session"});

  std::optional<uint64_t> id;
  std::string_view op;
  std::optional<std::string_view> client;
  std::optional<uint64_t> done;  // The client will never repeat a call with this id or a lower one.
  std::optional<bool> quiet;
  std::optional<std::string_view> session;  // On the control socket only.

  BH_FIELDS(id, op, client, done, quiet, session)
};

// An Error on the wire, with what the caller needs to go on.
struct Failure {
  static Failure Of(const Error& error) {
    return {.code = std::string(CodeName(error.code)), .message = error.message};
  }
  Error ToError() const { return {CodeFromName(code), message}; }

  std::string code;
  std::string message;
  std::optional<MessageId> request;  // After a conflict over a key, the key's first message.
  std::optional<std::vector<MessageId>> pending;
  std::optional<Reply> reply;
  std::optional<BoardEntry> current;
  std::optional<Stall> stall;  // Why the time ran out. Its words also end `message`.

  BH_FIELDS(code, message, request, pending, reply, current, stall)
};

// Sent while a call that has `notices` waits. It has no `id`, since it is not that call's answer.
struct Notice {
  bool ok = true;
  uint64_t call = 0;
  Stall stall;

  BH_FIELDS(ok, call, stall)
};

struct AnswerHeader {
  std::optional<uint64_t> id;  // Missing when the call had none, or could not be read.
  bool ok = true;
  std::optional<Failure> error;

  BH_FIELDS(id, ok, error)
};

Result<AnswerHeader> DecodeAnswerHeader(std::string_view frame);

// The frame that refuses a call.
std::string EncodeFailure(std::optional<uint64_t> id, Failure failure);
std::string EncodeFailure(std::optional<uint64_t> id, const Error& error);

}  // namespace bulkhead::wire
