#include "protocol/wire/json.h"

#include <nlohmann/json.hpp>

#include "base/encodings.h"
#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

using nlohmann::json;
using Type = wire::Token::Type;

constexpr std::string_view kBase64Suffix = "_base64";
constexpr int kDeepestInput = 512;  // Packing recurses.

// Found beforehand, since the parser takes quadratic time once it is given a callback.
bool NestsTooDeep(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepestInput; ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted && text[i] == '\\') {
      ++i;
    } else if (!quoted && (text[i] == '[' || text[i] == '{')) {
      ++depth;
    } else if (!quoted && (text[i] == ']' || text[i] == '}')) {
      --depth;
    }
  }
  return depth > kDeepestInput;
}

// Straight from the tokens: a tree that keeps the order of its keys takes quadratic time to build.
void AppendValue(wire::Reader& reader, bool is_content, std::string& out);

void AppendObject(wire::Reader& reader, size_t count, bool is_content, std::string& out) {
  out += '{';
  for (size_t i = 0; i < count && !reader.rest().empty(); ++i) {
    std::string key(reader.Next().value_or(wire::Token()).bytes);
    const bool holds_content = is_content || IsContentKey(key);
    const Type next = wire::Reader(reader).Next().value_or(wire::Token()).type;
    if (next == Type::kBin && !is_content) key += kBase64Suffix;
    out.append(i > 0 ? "," : "").append(QuoteJson(key)) += ':';
    AppendValue(reader, holds_content, out);
  }
  out += '}';
}

void AppendValue(wire::Reader& reader, bool is_content, std::string& out) {
  const wire::Token token = reader.Next().value_or(wire::Token());
  switch (token.type) {
    case Type::kExtension:
    case Type::kNil:
      out += "null";
      break;
    case Type::kBool:
      out += token.number != 0 ? "true" : "false";
      break;
    case Type::kUint:
      out += std::to_string(token.number);
      break;
    case Type::kInt:
      out += std::to_string(static_cast<int64_t>(token.number));
      break;
    case Type::kFloat:
      out += json(token.real).dump();
      break;
    case Type::kStr:
      out += QuoteJson(token.bytes);
      break;
    case Type::kBin:
      out += '"' + ToBase64(token.bytes) + '"';
      break;
    case Type::kArray:
      out += '[';
      for (size_t i = 0; i < token.number && !reader.rest().empty(); ++i) {
        if (i > 0) out += ',';
        AppendValue(reader, is_content, out);
      }
      out += ']';
      break;
    case Type::kMap:
      AppendObject(reader, token.number, is_content, out);
      break;
  }
}

std::string Convert(std::string_view packed, bool is_content) {
  wire::Reader reader(packed);
  std::string text;
  AppendValue(reader, is_content, text);
  return text;
}

Result<void> Pack(const json& value, std::string& out) {
  wire::Writer writer(out);
  if (value.is_array()) {
    writer.Array(value.size());
    for (const json& item : value) BH_TRY(Pack(item, out));
    return {};
  }
  if (!value.is_object()) {
    json::to_msgpack(value, out);
    return {};
  }
  writer.Map(value.size());
  for (const auto& [key, item] : value.get_ref<const json::object_t&>()) {
    const std::string stem = key.substr(0, key.rfind(kBase64Suffix));
    if (!IsContentKey(stem) || (key != stem && !key.ends_with(kBase64Suffix))) {
      writer.Str(key);
      BH_TRY(Pack(item, out));
    } else if (key == stem) {
      writer.Str(key);
      json::to_msgpack(item, out);
    } else {
      const auto bytes = item.is_string() ? FromBase64(item.get<std::string>()) : std::nullopt;
      if (!bytes) return Fail(Code::kInvalid, "`{}` is not a base64 string", key);
      writer.Str(stem);
      writer.Bin(*bytes);
    }
  }
  return {};
}

Result<std::string> ParseAndPack(std::string_view text, bool is_content) {
  if (NestsTooDeep(text))
    return Fail(Code::kTooLarge, "the JSON nests over {} deep", kDeepestInput);
  try {
    const json value = json::parse(text);
    std::string packed;
    if (is_content) json::to_msgpack(value, packed);
    if (!is_content) BH_TRY(Pack(value, packed));
    return packed;
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();  // It starts with "[json.exception.KIND] ".
    if (reason.find("invalid string: surrogate") != std::string_view::npos) {
      return Error{Code::kInvalid,
                   "a string has half of a surrogate pair, as when text is cut in the middle of an "
                   "emoji; send whole characters"};
    }
    return Fail(Code::kInvalid, "bad JSON: {}", Excerpt(reason.substr(reason.find(' ') + 1), 200));
  }
}

}  // namespace

std::string PackedToJson(std::string_view packed) { return Convert(packed, /*is_content=*/false); }

std::string ValueToJson(const wire::Body& body) {
  return Convert(body.packed(), /*is_content=*/true);
}

Result<std::string> JsonToPacked(std::string_view text) {
  return ParseAndPack(text, /*is_content=*/false);
}

Result<wire::Body> JsonToValue(std::string_view text) {
  BH_ASSIGN(std::string packed, ParseAndPack(text, /*is_content=*/true));
  return wire::Body::Packed(std::move(packed));
}

}  // namespace bulkhead::cli
