#include "protocol/wire/msgpack.h"

#include <bit>
#include <msgpack/pack.hpp>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::wire {
namespace {

using Type = Token::Type;

constexpr uint8_t kShortString = 0xa0;
constexpr size_t kLongestShortString = 31;

struct TokenSink {
  [[gnu::always_inline]] void write(const char* bytes, size_t size) {  // NOLINT: msgpack's name
    size == 1 ? out.push_back(*bytes) : void(out.append(bytes, size));
  }

  std::string& out;
};

template <class Write>
void Pack(std::string& out, Write write) {
  TokenSink sink{out};
  msgpack::packer<TokenSink> packer(sink);
  write(packer);
}

Token Signed(int64_t value) {
  return {value < 0 ? Type::kInt : Type::kUint, static_cast<uint64_t>(value)};
}

Error Malformed() {
  return {Code::kInvalid,
          "the MessagePack is malformed, or has an extension type; use nil, booleans, numbers, "
          "strings, binary, lists and maps"};
}

Result<void> CheckText(std::string_view text) {
  if (IsUtf8(text)) return {};
  return Error{Code::kInvalid, "a string is not valid UTF-8; send such bytes as binary"};
}

Result<void> CheckKey(Reader& reader) {
  const std::optional<Token> key = reader.Next();
  if (!key) return Malformed();
  if (key->type != Type::kStr) return Error{Code::kInvalid, "map keys must be strings"};
  if (key->bytes == "__proto__") {
    return Error{Code::kInvalid, "JavaScript cannot decode the map key __proto__; rename it"};
  }
  return CheckText(key->bytes);
}

Result<void> CheckNext(Reader& reader, size_t levels, size_t nesting) {
  const std::optional<Token> token = reader.Next();
  if (!token || token->type == Type::kExtension) return Malformed();
  if (token->type == Type::kStr) return CheckText(token->bytes);
  if (token->type != Type::kArray && token->type != Type::kMap) return {};
  if (levels == nesting) {
    return Fail(Code::kTooLarge, "a value nests more than {} deep (limits.nesting); flatten it",
                nesting);
  }
  for (uint64_t i = 0; i < token->number; ++i) {
    if (token->type == Type::kMap) BH_TRY(CheckKey(reader));
    BH_TRY(CheckNext(reader, levels + 1, nesting));
  }
  return {};
}

}  // namespace

void Writer::Nil() {
  Pack(out_, [](auto& packer) { packer.pack_nil(); });
}

void Writer::Bool(bool value) {
  Pack(out_, [&](auto& packer) { value ? packer.pack_true() : packer.pack_false(); });
}

void Writer::Int(int64_t value) {
  Pack(out_, [&](auto& packer) { packer.pack_int64(value); });
}

void Writer::Uint(uint64_t value) {
  Pack(out_, [&](auto& packer) { packer.pack_uint64(value); });
}

void Writer::Float(double value) {
  Pack(out_, [&](auto& packer) { packer.pack_double(value); });
}

[[gnu::flatten]] void Writer::Str(std::string_view text) {
  Pack(out_, [&](auto& packer) { packer.pack_str(text.size()); });
  Raw(text);
}

void Writer::Bin(std::string_view bytes) {
  Pack(out_, [&](auto& packer) { packer.pack_bin(bytes.size()); });
  Raw(bytes);
}

void Writer::Array(size_t count) {
  Pack(out_, [&](auto& packer) { packer.pack_array(count); });
}

void Writer::Map(size_t count) {
  Pack(out_, [&](auto& packer) { packer.pack_map(count); });
}

std::optional<uint64_t> Reader::TakeNumber(size_t width) {
  if (rest_.size() < width) return std::nullopt;
  uint64_t number = 0;
  for (size_t i = 0; i < width; ++i) number = number << 8 | static_cast<uint8_t>(rest_[i]);
  rest_.remove_prefix(width);
  return number;
}

std::optional<Token> Reader::Sized(Type type, std::optional<uint64_t> size) {
  // Every element takes a byte at least, so this bounds containers too.
  if (!size || *size > rest_.size()) return std::nullopt;
  Token token{type, *size};
  if (type != Type::kArray && type != Type::kMap) {
    token.bytes = rest_.substr(0, *size);
    rest_.remove_prefix(*size);
  }
  return token;
}

std::optional<Token> Reader::Next() {
  if (rest_.empty()) return std::nullopt;
  const auto tag = static_cast<uint8_t>(rest_[0]);
  rest_.remove_prefix(1);
  const auto take = [&](int first_tag, size_t first_width) {
    return TakeNumber(first_width << (tag - first_tag));
  };
  if (tag <= 0x7f || tag >= 0xe0) return Signed(static_cast<int8_t>(tag));
  if (tag <= 0x8f) return Sized(Type::kMap, tag & 0x0f);
  if (tag <= 0x9f) return Sized(Type::kArray, tag & 0x0f);
  if (tag <= 0xbf) return Sized(Type::kStr, tag & 0x1f);
  if (tag == 0xc0) return Token{};
  if (tag == 0xc2 || tag == 0xc3) return Token{Type::kBool, tag & 1U};
  if (tag >= 0xc4 && tag <= 0xc6) return Sized(Type::kBin, take(0xc4, 1));
  if (tag >= 0xde) return Sized(Type::kMap, take(0xde, 2));
  if (tag >= 0xdc) return Sized(Type::kArray, take(0xdc, 2));
  if (tag >= 0xd9) return Sized(Type::kStr, take(0xd9, 1));
  if (tag >= 0xd4) return Sized(Type::kExtension, 1 + (1 << (tag - 0xd4)));
  if (tag >= 0xc7 && tag <= 0xc9) {
    const std::optional<uint64_t> size = take(0xc7, 1);
    return size ? Sized(Type::kExtension, 1 + *size) : std::nullopt;
  }
  if (tag < 0xca) return std::nullopt;

  const std::optional<uint64_t> bits = tag >= 0xd0   ? take(0xd0, 1)
                                       : tag >= 0xcc ? take(0xcc, 1)
                                                     : take(0xca, 4);
  if (!bits) return std::nullopt;
  if (tag == 0xca) return Token{Type::kFloat, 0, std::bit_cast<float, uint32_t>(*bits)};
  if (tag == 0xcb) return Token{Type::kFloat, 0, std::bit_cast<double>(*bits)};
  if (tag < 0xd0) return Token{Type::kUint, *bits};
  const int unused = 64 - (8 << (tag - 0xd0));
  return Signed(static_cast<int64_t>(*bits << unused) >> unused);
}

bool Reader::NextString(std::string_view& text) {
  const size_t size = rest_.empty() ? SIZE_MAX : static_cast<uint8_t>(rest_[0]) ^ kShortString;
  if (size <= kLongestShortString && size < rest_.size()) {
    text = {rest_.data() + 1, size};
    rest_.remove_prefix(1 + size);
    return true;
  }
  const std::optional<Token> token = Next();
  if (!token || token->type != Type::kStr) return false;
  text = token->bytes;
  return true;
}

std::optional<std::string_view> Reader::Skip() {
  const std::string_view start = rest_;
  for (uint64_t left = 1; left > 0; --left) {
    const std::optional<Token> token = Next();
    if (!token) return std::nullopt;
    if (token->type == Type::kArray) left += token->number;
    if (token->type == Type::kMap) left += 2 * token->number;
  }
  return start.substr(0, start.size() - rest_.size());
}

Result<void> CheckValue(std::string_view packed, size_t nesting) {
  Reader reader(packed);
  BH_TRY(CheckNext(reader, 0, nesting));
  if (!reader.rest().empty()) return Error{Code::kInvalid, "there are bytes after the value"};
  return {};
}

}  // namespace bulkhead::wire
