#include "protocol/wire/codec.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::wire {
namespace {

using Type = Token::Type;

// A one-byte element can decode to hundreds of bytes, so a frame's size is no bound on memory.
constexpr size_t kMostElements = 10'000;
constexpr Duration kLongest = std::chrono::years(1000);

}  // namespace

bool Decoder::Refuse(Error error) {
  error_ = std::move(error);
  return false;
}

bool Decoder::Expected(std::string_view what) {
  return Refuse(Fail(Code::kInvalid, "{} must be {}", field_, what));
}

bool Decoder::SkipNil() { return reader_.rest().starts_with('\xc0') && reader_.Next(); }

std::optional<size_t> Decoder::Enter(Type type) {
  const std::optional<Token> token = reader_.Next();
  if (!token || token->type != type) {
    Expected(type == Type::kMap ? "a MessagePack map" : "a list");
    return std::nullopt;
  }
  if (options_.strict && type == Type::kArray) elements_ += token->number;
  if (elements_ > kMostElements) {
    Refuse(Fail(Code::kTooLarge, "the lists of one call hold {} items at most; split {}",
                kMostElements, field_));
    return std::nullopt;
  }
  return token->number;
}

bool Decoder::EnterRecord(Keys& keys) {
  keys.ignored = std::exchange(options_.ignored, {});
  const std::optional<size_t> count = Enter(Type::kMap);
  keys.left = count.value_or(0);
  Advance(keys, count.has_value());
  // An envelope's keys mostly come first, and are passed here without a look at the fields.
  while (keys.pending && std::ranges::find(keys.ignored, keys.next) != keys.ignored.end()) {
    Advance(keys, SkipValue());
  }
  return keys.ok;
}

void Decoder::Advance(Keys& keys, bool value_was_read) {
  keys.ok = value_was_read;
  keys.pending = keys.ok && keys.left > 0;
  if (!keys.pending) return;
  --keys.left;
  if (reader_.NextString(keys.next)) return;
  keys.ok = keys.pending = Refuse({Code::kInvalid, "map keys must be strings"});
}

bool Decoder::BeginField(std::string_view name, uint64_t& seen, uint64_t bit) {
  field_ = name;
  if ((seen & bit) != 0) return Expected("given once");
  seen |= bit;
  return true;
}

bool Decoder::SkipUnknown(std::string_view key, std::span<const std::string_view> ignored,
                          std::vector<std::string> (*known)()) {
  if (options_.strict && std::find(ignored.begin(), ignored.end(), key) == ignored.end()) {
    const std::vector<std::string> names = known();
    return Refuse(Fail(Code::kUnsupported, "unknown field \"{}\"; the fields here are: {}",
                       Excerpt(key), names.empty() ? "none" : Join(names)));
  }
  return SkipValue();
}

bool Decoder::SkipValue() {
  // Skip has no word on why it failed, and CheckValue does.
  const std::string_view rest = reader_.rest();
  return reader_.Skip() || Refuse(CheckValue(rest, options_.nesting).error());
}

bool Decoder::Read(bool& value) {
  const std::optional<Token> token = reader_.Next();
  if (!token || token->type != Type::kBool) return Expected("true or false");
  value = token->number != 0;
  return true;
}

bool Decoder::Read(double& value) {
  const std::optional<Token> token = reader_.Next();
  if (token && token->type == Type::kFloat) {
    value = token->real;
  } else if (token && token->type == Type::kUint) {
    value = static_cast<double>(token->number);
  } else if (token && token->type == Type::kInt) {
    value = static_cast<double>(static_cast<int64_t>(token->number));
  } else {
    return Expected("a number");
  }
  return true;
}

bool Decoder::ReadInteger(uint64_t& bits, int64_t min, uint64_t max) {
  const std::optional<Token> token = reader_.Next();
  if (!token || !((token->type == Type::kUint && token->number <= max) ||
                  (token->type == Type::kInt && static_cast<int64_t>(token->number) >= min))) {
    return Expected(Format("a whole number from {} to {}", min, max));
  }
  bits = token->number;
  return true;
}

bool Decoder::Read(std::string_view& text) {
  if (!reader_.NextString(text)) return Expected("a string");
  return !options_.strict || IsUtf8(text) || Expected("valid UTF-8");
}

bool Decoder::Read(std::string& text) {
  std::string_view view;
  if (!Read(view)) return false;
  text = view;
  return true;
}

bool Decoder::Read(Bytes& bytes) {
  const std::optional<Token> token = reader_.Next();
  if (!token || (token->type != Type::kBin && token->type != Type::kStr)) return Expected("binary");
  bytes.data = token->bytes;
  return true;
}

bool Decoder::Read(Body& body) {
  const std::string_view rest = reader_.rest();
  const std::optional<std::string_view> packed = reader_.Skip();
  if (options_.strict || !packed) {
    if (auto checked = CheckValue(packed.value_or(rest), options_.nesting); !checked) {
      return Refuse(Fail(checked.error().code, "{}: {}", field_, checked.error().message));
    }
  }
  body = Body::Packed(std::string(*packed));
  return true;
}

bool Decoder::Read(MessageId& id) {
  std::string_view text;
  if (!Read(text)) return false;
  const std::optional<MessageId> parsed = MessageId::Parse(text);
  if (!parsed) return Expected(Format("a message id such as m1-7, not \"{}\"", Excerpt(text)));
  id = *parsed;
  return true;
}

bool Decoder::Read(Duration& duration) {
  double milliseconds = 0;
  if (!Read(milliseconds)) return false;
  if (std::isnan(milliseconds) || (options_.strict && milliseconds < 0)) {
    return Expected("zero or more milliseconds");
  }
  const auto longest = static_cast<double>(kLongest.count());
  duration = Duration(std::llround(std::clamp(milliseconds, -longest, longest)));
  return true;
}

bool Decoder::Read(Instant& instant) {
  Duration since_1970{};
  if (!Read(since_1970)) return false;
  instant = Instant(since_1970);
  return true;
}

bool Decoder::ReadChoice(size_t& index, std::span<const std::string_view> names) {
  std::string_view name;
  if (!Read(name)) return false;
  if (const auto found = std::find(names.begin(), names.end(), name); found != names.end()) {
    index = found - names.begin();
  } else if (options_.strict) {
    return Expected("one of: " + Join({names.begin(), names.end()}));
  } else if (names.back() == "unknown") {
    index = names.size() - 1;
  }
  return true;
}

}  // namespace bulkhead::wire
