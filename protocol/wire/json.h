#pragma once

// JSON, as the commands and the web API read and write it: a translation of MessagePack.

#include <string>
#include <string_view>
#include <vector>

#include "protocol/wire/codec.h"

namespace bulkhead::cli {

// Under these keys is someone's own data, which may be any value and whose keys stay as they are.
inline bool IsContentKey(std::string_view key) { return key == "body" || key == "value"; }

// One MessagePack value as one line of JSON, with keys in their order and nothing that can drive a
// terminal. Binary under the key K becomes base64 under "K_base64", such as `body_base64`; in a
// list, or inside a `body` or `value`, it becomes a base64 string in place.
std::string PackedToJson(std::string_view packed);

// A body by itself, so with its binary in place.
std::string ValueToJson(const wire::Body& body);

// One object with the fields of all the records (structs that have BH_FIELDS).
template <wire::Record... Parts>
std::string ToJson(const Parts&... parts) {
  return PackedToJson(wire::Encode(parts...));
}

// A list of such objects.
template <class T>
std::string ToJson(const std::vector<T>& items) {
  std::string packed;
  wire::Encoder(packed).Write(items);
  return PackedToJson(packed);
}

// The reverse of PackedToJson, for input: `body_base64` and `value_base64` become a binary `body`
// and `value`.
Result<std::string> JsonToPacked(std::string_view text);

// The reverse of ValueToJson: no key has a meaning.
Result<wire::Body> JsonToValue(std::string_view text);

}  // namespace bulkhead::cli
