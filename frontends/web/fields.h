#pragma once

#include <functional>
#include <string>
#include <vector>

#include "protocol/wire/codec.h"

namespace bulkhead::web {

// A MessagePack map whose values stay packed. Requests arrive as these, and the broker's answers
// leave as them, so that a field which it gains needs no change here.
class PackedFields {
 public:
  static Result<PackedFields> FromPacked(std::string_view packed);
  static Result<PackedFields> FromJson(std::string_view text);
  template <wire::Record... Parts>
  static PackedFields Of(const Parts&... parts) {
    return *FromPacked(wire::Encode(parts...));
  }

  template <class T>
  void Add(std::string key, const T& value) {
    wire::Encoder(pairs_.emplace_back(std::move(key), "").second).Write(value);
  }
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
  // The text under `key`, or what "KEY_base64" spells.
  Result<std::string> TakeBytes(const std::string& key);

  // Refuses keys that T does not have.
  template <wire::Record T>
  Result<T> As() const {
    return wire::Decode<T>(Packed(), {.strict = true});
  }

  std::string Packed() const;
  std::string Json() const;

  // Gives a `ticket` to each attachment, wherever it is but in someone's `body` or `value`.
  void AddTickets(const std::function<std::string(std::string_view ref)>& ticket_for);

 private:
  static Error WrongValue(std::string_view key, const Error& why);

  std::vector<std::pair<std::string, std::string>> pairs_;
};

}  // namespace bulkhead::web
