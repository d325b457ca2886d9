#include "broker/sandboxes/providers/messages.h"

#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/json.h"

namespace bulkhead::providers {

wire::Body AsNumber(double number) {
  const bool is_whole = std::trunc(number) == number && std::abs(number) < 1e16;
  return is_whole ? AsValue(static_cast<int64_t>(number)) : AsValue(number);
}

std::string TextOf(const wire::Body& value) {
  return value.is_text() ? std::string(*value.bytes()) : cli::ValueToJson(value);
}

Error WrongAnswer(std::string_view verb, std::string_view why) {
  return Fail(Code::kFailed, "its answer to `{}` is wrong: {}", verb, Excerpt(why, 500));
}

Result<wire::Body> ParseAnswer(std::string_view verb, std::string_view printed) {
  Result<wire::Body> value = cli::JsonToValue(printed);
  if (value && wire::Reader(value->packed()).Next()->type == wire::Token::Type::kMap) return value;
  return Fail(Code::kFailed, "its answer to `{}` is no JSON object; a log belongs on stderr", verb);
}

}  // namespace bulkhead::providers
