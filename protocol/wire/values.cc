#include "protocol/wire/values.h"

#include <array>
#include <charconv>

#include "base/text.h"
#include "protocol/wire/msgpack.h"

namespace bulkhead::wire {

Body Body::Of(std::string_view bytes) {
  if (!IsUtf8(bytes)) return Binary(bytes);
  std::string packed;
  Writer(packed).Str(bytes);
  return Packed(std::move(packed));
}

Body Body::Binary(std::string_view bytes) {
  std::string packed;
  Writer(packed).Bin(bytes);
  return Packed(std::move(packed));
}

Body Body::Packed(std::string packed) {
  Body body;
  body.packed_ = std::move(packed);
  return body;
}

std::optional<std::string_view> Body::bytes() const {
  const std::optional<Token> token = Reader(packed_).Next();
  if (!token || (token->type != Token::Type::kStr && token->type != Token::Type::kBin)) {
    return std::nullopt;
  }
  return token->bytes;
}

bool Body::is_text() const {
  const std::optional<Token> token = Reader(packed_).Next();
  return token && token->type == Token::Type::kStr;
}

std::optional<MessageId> MessageId::Parse(std::string_view text) {
  if (!text.starts_with('m')) return std::nullopt;
  const char* const end = text.data() + text.size();
  uint64_t epoch = 0;
  uint64_t count = 0;
  const auto first = std::from_chars(text.data() + 1, end, epoch);
  if (first.ec != std::errc() || first.ptr == end || *first.ptr != '-') return std::nullopt;
  const auto second = std::from_chars(first.ptr + 1, end, count);
  if (second.ec != std::errc() || second.ptr != end) return std::nullopt;
  if (epoch >> (64 - kCountBits) != 0 || count >> kCountBits != 0) return std::nullopt;
  return MessageId{epoch << kCountBits | count};
}

std::string MessageId::ToString() const {
  std::array<char, 32> text{'m'};
  char* end = std::to_chars(&text[1], &text[12], value >> kCountBits).ptr;
  *end++ = '-';
  end = std::to_chars(end, &text.back(), value & ((uint64_t{1} << kCountBits) - 1)).ptr;
  return {text.data(), end};
}

}  // namespace bulkhead::wire
