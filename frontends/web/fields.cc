#include "frontends/web/fields.h"

#include <algorithm>

#include "base/encodings.h"
#include "base/format.h"
#include "protocol/wire/json.h"

namespace bulkhead::web {
namespace {

using TokenType = wire::Token::Type;

// Changes the maps that `packed` is or lists.
std::string MapRecords(const std::string& packed,
                       const std::function<void(PackedFields&)>& change) {
  if (Result<PackedFields> record = PackedFields::FromPacked(packed)) {
    change(*record);
    return record->Packed();
  }
  wire::Reader reader(packed);
  const wire::Token list = reader.Next().value_or(wire::Token());
  if (list.type != TokenType::kArray) return packed;
  std::string changed;
  wire::Writer(changed).Array(list.number);
  while (const auto item = reader.Skip()) changed += MapRecords(std::string(*item), change);
  return changed;
}

}  // namespace

Result<PackedFields> PackedFields::FromPacked(std::string_view packed) {
  wire::Reader reader(packed);
  const wire::Token map = reader.Next().value_or(wire::Token());
  PackedFields fields;
  for (std::string_view key; map.type == TokenType::kMap && reader.NextString(key);) {
    const std::optional<std::string_view> value = reader.Skip();
    if (!value) break;
    fields.pairs_.emplace_back(key, *value);
  }
  if (map.type == TokenType::kMap && fields.pairs_.size() == map.number) return fields;
  return Error{Code::kInvalid, "a request must be a JSON object"};
}

Result<PackedFields> PackedFields::FromJson(std::string_view text) {
  BH_ASSIGN(const std::string packed, cli::JsonToPacked(text));
  return FromPacked(packed);
}

PackedFields& PackedFields::Add(std::string_view key, const PackedFields& map) {
  return Add(key, wire::Body::Packed(map.Packed()));
}

PackedFields& PackedFields::Add(std::string_view key, const std::vector<PackedFields>& maps) {
  std::string& packed = pairs_.emplace_back(key, "").second;
  wire::Writer(packed).Array(maps.size());
  for (const PackedFields& map : maps) packed += map.Packed();
  return *this;
}

void PackedFields::Append(const PackedFields& other) {
  pairs_.insert(pairs_.end(), other.pairs_.begin(), other.pairs_.end());
}

std::optional<std::string> PackedFields::TakePacked(std::string_view key) {
  const auto found = std::find_if(pairs_.begin(), pairs_.end(),
                                  [&](const auto& pair) { return pair.first == key; });
  if (found == pairs_.end()) return std::nullopt;
  std::string value = std::move(found->second);
  pairs_.erase(found);
  return value;
}

Result<std::string> TextOrBase64(std::string_view key, const std::optional<std::string>& text,
                                 const std::optional<std::string>& base64) {
  if (!base64) return text.value_or("");
  if (text) return Fail(Code::kInvalid, "give `{0}` or `{0}_base64`, and not both", key);
  if (std::optional<std::string> bytes = FromBase64(*base64)) return std::move(*bytes);
  return Fail(Code::kInvalid, "`{}_base64` is not a base64 string", key);
}

Error PackedFields::WrongValue(std::string_view key, const Error& why) {
  constexpr std::string_view kUnnamed = "the frame";  // What the decoder calls a bare value.
  std::string message = why.message;
  const size_t at = message.find(kUnnamed);
  if (at == std::string::npos) return Fail(Code::kInvalid, "{}: {}", key, message);
  return {Code::kInvalid, message.replace(at, kUnnamed.size(), key)};
}

std::string PackedFields::Packed() const {
  std::string packed;
  wire::Writer writer(packed);
  writer.Map(pairs_.size());
  for (const auto& [key, value] : pairs_) {
    writer.Str(key);
    writer.Raw(value);
  }
  return packed;
}

std::string PackedFields::Json() const { return cli::PackedToJson(Packed()); }

void PackedFields::AddTickets(const std::function<std::string(std::string_view)>& ticket_for) {
  const auto sign = [&](PackedFields& attachment) {
    const auto ref = PackedFields(attachment).Take<std::string>("ref");
    if (ref && *ref) attachment.Add("ticket", ticket_for(**ref));
  };
  for (auto& [key, value] : pairs_) {
    if (key == "artifacts") {
      value = MapRecords(value, sign);
    } else if (!cli::IsContentKey(key)) {
      value = MapRecords(value, [&](PackedFields& inner) { inner.AddTickets(ticket_for); });
    }
  }
}

}  // namespace bulkhead::web
