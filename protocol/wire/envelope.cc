#include "protocol/wire/envelope.h"

#include "base/text.h"
#include "protocol/wire/codec.h"

namespace bulkhead::wire {

Result<AnswerHeader> DecodeAnswerHeader(std::string_view frame) {
  // An answer mostly begins with its id and `ok: true`, and then the rest need not be walked.
  Reader reader(frame);
  std::string_view key;
  const bool is_map = reader.Next().value_or(Token()).type == Token::Type::kMap;
  if (is_map && reader.NextString(key) && key == "id") {
    const Token id = reader.Next().value_or(Token());
    if (id.type == Token::Type::kUint && reader.rest().starts_with("\xa2ok\xc3")) {
      return AnswerHeader{id.number};
    }
  }
  return Decode<AnswerHeader>(frame);
}

std::string EncodeFailure(std::optional<uint64_t> id, Failure failure) {
  // An error may quote a path, and a client could not decode one that is not UTF-8.
  if (!IsUtf8(failure.message)) failure.message = Printable(failure.message);
  return Encode(AnswerHeader{id, false, std::move(failure)});
}

std::string EncodeFailure(std::optional<uint64_t> id, const Error& error) {
  return EncodeFailure(id, Failure::Of(error));
}

}  // namespace bulkhead::wire
