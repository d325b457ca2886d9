#pragma once

// A MessagePack map whose values stay packed. Requests arrive as these, and the broker's answers
// leave as them, so that a field which an answer gains needs no change in the server.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "protocol/wire/codec.h"

namespace bulkhead::web {

class PackedFields {
 public:
  static Result<PackedFields> FromPacked(std::string_view packed);
  static Result<PackedFields> FromJson(std::string_view text);
  template <wire::Record... Parts>
  static PackedFields Of(const Parts&... parts) {
    return *FromPacked(wire::Encode(parts...));
  }
  static PackedFields Of(PackedFields fields) { return fields; }

  template <class T>
  PackedFields& Add(std::string_view key, const T& value) {
    wire::Encoder(pairs_.emplace_back(key, "").second).Write(value);
    return *this;
  }
  PackedFields& Add(std::string_view key, const char* text) {
    return Add(key, std::string_view(text));
  }
  PackedFields& Add(std::string_view key, const PackedFields& map);
  PackedFields& Add(std::string_view key, const std::vector<PackedFields>& maps);
  void Append(const PackedFields& other);

  // Removes a key, and gives its value.
  template <class T>
  Result<std::optional<T>> Take(std::string_view key) {
    const std::optional<std::string> packed = TakePacked(key);
    if (!packed) return std::optional<T>();
    Result<std::optional<T>> value = wire::Decode<std::optional<T>>(*packed, {.strict = true});
    if (!value) return WrongValue(key, value.error());
    return value;
  }
  std::optional<std::string> TakePacked(std::string_view key);

  // Refuses keys that T does not have.
  template <wire::Record T>
  Result<T> As() const {
    return wire::Decode<T>(Packed(), {.strict = true});
  }

  const std::vector<std::pair<std::string, std::string>>& pairs() const { return pairs_; }
  std::string Packed() const;
  std::string Json() const;

  // Gives a `ticket` to each attachment, wherever it is but in someone's `body` or `value`.
  void AddTickets(const std::function<std::string(std::string_view ref)>& ticket_for);

 private:
  static Error WrongValue(std::string_view key, const Error& why);

  std::vector<std::pair<std::string, std::string>> pairs_;
};

// The bytes that a request gives either as text under `key`, or in base64 under "KEY_base64".
Result<std::string> TextOrBase64(std::string_view key, const std::optional<std::string>& text,
                                 const std::optional<std::string>& base64);

}  // namespace bulkhead::web
