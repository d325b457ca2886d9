#include "agentlink/wire/envelope.h"

#include "agentlink/wire/codec.h"
#include "base/text.h"

namespace bulkhead::wire {

std::string EncodeFailure(std::optional<uint64_t> id, Failure failure) {
  // An error may quote a path, and a client could not decode one that is not UTF-8.
  if (!IsUtf8(failure.message)) failure.message = Printable(failure.message);
  return Encode(AnswerHeader{id, false, std::move(failure)});
}

std::string EncodeFailure(std::optional<uint64_t> id, const Error& error) {
  return EncodeFailure(id, Failure::Of(error));
}

}  // namespace bulkhead::wire
