#pragma once

// Turns structs that have BH_FIELDS into MessagePack maps and back. An empty optional is left
// out, and a field that is missing or nil keeps its default.

#include <concepts>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/time.h"
#include "protocol/wire/fields.h"
#include "protocol/wire/msgpack.h"
#include "protocol/wire/values.h"

namespace bulkhead::wire {

template <class T>
concept Record = requires(T& record) {
  T::VisitFields(record, nullptr);
};
template <class T>
concept NamedEnum = requires(T value) {
  EnumNames(value);
};
// An enum without names is a distinct type of number, such as an id.
template <class T>
concept NumberEnum = std::is_enum_v<T> && !NamedEnum<T>;

struct DecodeOptions {
  // For a peer that is not trusted: unknown and repeated keys are errors, strings must be UTF-8,
  // and bodies must pass CheckValue.
  bool strict = false;
  size_t nesting = 64;
  std::span<const std::string_view> ignored;  // Keys of the outermost map that are not unknown.
};

class Encoder {
 public:
  explicit Encoder(std::string& out) : writer_(out) {}

  // One map with the fields of all the records.
  template <Record... Parts>
  void Merged(const Parts&... parts) {
    size_t count = 0;
    const auto tally = [&](std::string_view, const auto& field) { count += Present(field); };
    (Parts::VisitFields(parts, tally), ...);
    writer_.Map(count);
    const auto write = [&](std::string_view name, const auto& field) {
      if (!Present(field)) return;
      writer_.Str(name);
      Write(field);
    };
    (Parts::VisitFields(parts, write), ...);
  }

  void Write(bool value) { writer_.Bool(value); }
  void Write(double value) { writer_.Float(value); }
  void Write(std::signed_integral auto value) { writer_.Int(value); }
  void Write(std::unsigned_integral auto value) { writer_.Uint(value); }
  void Write(std::string_view text) { writer_.Str(text); }
  void Write(const std::string& text) { writer_.Str(text); }
  void Write(const Bytes& bytes) { writer_.Bin(bytes.data); }
  void Write(const Body& body) { writer_.Raw(body.packed()); }
  void Write(MessageId id) { writer_.Str(id.ToString()); }
  void Write(Duration duration) { writer_.Int(duration.count()); }
  void Write(Instant instant) { Write(instant.time_since_epoch()); }
  void Write(NamedEnum auto value) { writer_.Str(NameOf(value)); }
  void Write(NumberEnum auto value) { writer_.Uint(static_cast<uint64_t>(value)); }
  void Write(const Record auto& record) { Merged(record); }
  template <class T>
  void Write(const std::optional<T>& value) {
    value ? Write(*value) : writer_.Nil();
  }
  template <class T>
  void Write(const std::vector<T>& items) {
    writer_.Array(items.size());
    for (const T& item : items) Write(item);
  }
  template <class T>
  void Write(const std::map<std::string, T>& items) {
    writer_.Map(items.size());
    for (const auto& [key, item] : items) {
      writer_.Str(key);
      Write(item);
    }
  }

 private:
  static bool Present(const auto& /*field*/) { return true; }
  template <class T>
  static bool Present(const std::optional<T>& field) {
    return field.has_value();
  }

  Writer writer_;
};

// Each Read returns false once `error` is set.
class Decoder {
 public:
  Decoder(std::string_view packed, const DecodeOptions& options)
      : reader_(packed), options_(options) {}

  const Error& error() const { return error_; }
  bool at_end() const { return reader_.rest().empty(); }

  bool Read(bool& value);
  bool Read(double& value);
  bool Read(std::string& text);
  bool Read(std::string_view& text);  // Points into the packed bytes.
  bool Read(Bytes& bytes);
  bool Read(Body& body);
  bool Read(MessageId& id);
  bool Read(Duration& duration);
  bool Read(Instant& instant);

  template <std::integral T>
  bool Read(T& value) {
    uint64_t bits = 0;
    if (!ReadInteger(bits, std::numeric_limits<T>::min(), std::numeric_limits<T>::max())) {
      return false;
    }
    value = static_cast<T>(bits);
    return true;
  }
  template <NumberEnum T>
  bool Read(T& value) {
    std::underlying_type_t<T> number = 0;
    if (!Read(number)) return false;
    value = T{number};
    return true;
  }
  template <NamedEnum T>
  bool Read(T& value) {
    constexpr auto kNames = EnumNames(T{});
    auto index = static_cast<size_t>(value);
    if (!ReadChoice(index, kNames)) return false;
    value = static_cast<T>(index);
    return true;
  }
  template <class T>
  bool Read(std::optional<T>& value) {
    return SkipNil() || Read(value.emplace());
  }
  template <class T>
  bool Read(std::vector<T>& items) {
    const std::optional<size_t> count = Enter(Token::Type::kArray);
    for (size_t i = 0; i < count; ++i) {
      if (!Read(items.emplace_back())) return false;
    }
    return count.has_value();
  }
  template <class T>
  bool Read(std::map<std::string, T>& items) {
    const std::optional<size_t> count = Enter(Token::Type::kMap);
    for (size_t i = 0; i < count; ++i) {
      std::string key;
      if (!Read(key) || !Read(items[key])) return false;
    }
    return count.has_value();
  }
  // Each pass over the fields takes as many keys as come in their order, which is mostly all.
  template <Record T>
  bool Read(T& record) {
    Keys keys;
    if (!EnterRecord(keys)) return false;
    while (keys.pending) {
      const size_t before = keys.left;
      uint64_t bit = 1;
      T::VisitFields(
          record, [&](std::string_view name, auto& field) __attribute__((always_inline)) {
            if (keys.pending && name == keys.next) {
              Advance(keys, BeginField(name, keys.seen, bit) && ReadField(field));
            }
            bit <<= 1;
          });
      if (keys.pending && keys.left == before) {
        Advance(keys, SkipUnknown(keys.next, keys.ignored, &FieldNames<T>));
      }
    }
    return keys.ok;
  }

 private:
  // The place in a record's map.
  struct Keys {
    std::string_view next;
    bool pending = false;  // `next` has been read, and its value has not.
    bool ok = true;
    size_t left = 0;  // After `next`.
    uint64_t seen = 0;
    std::span<const std::string_view> ignored;
  };

  template <class T>
  static std::vector<std::string> FieldNames() {
    std::vector<std::string> names;
    const T record{};
    T::VisitFields(record, [&](std::string_view name, const auto&) { names.emplace_back(name); });
    return names;
  }

  // Nil is a body like any other.
  bool ReadField(Body& field) { return Read(field); }
  bool ReadField(std::optional<Body>& field) { return Read(field.emplace()); }
  bool ReadField(auto& field) { return SkipNil() || Read(field); }

  bool EnterRecord(Keys& keys);
  void Advance(Keys& keys, bool value_was_read);
  bool ReadInteger(uint64_t& bits, int64_t min, uint64_t max);
  bool ReadChoice(size_t& index, std::span<const std::string_view> names);
  bool BeginField(std::string_view name, uint64_t& seen, uint64_t bit);
  bool SkipUnknown(std::string_view key, std::span<const std::string_view> ignored,
                   std::vector<std::string> (*known)());
  bool SkipValue();
  bool SkipNil();
  std::optional<size_t> Enter(Token::Type type);
  bool Expected(std::string_view what);
  bool Refuse(Error error);

  Reader reader_;
  DecodeOptions options_;
  std::string_view field_ = "the frame";
  size_t elements_ = 0;
  Error error_;
};

// One map with the fields of all the records.
template <Record... Parts>
std::string Encode(const Parts&... parts) {
  std::string packed;
  packed.reserve(320);
  Encoder(packed).Merged(parts...);
  return packed;
}

template <class T>
Result<T> Decode(std::string_view packed, const DecodeOptions& options = {}) {
  T value{};
  Decoder decoder(packed, options);
  if (!decoder.Read(value)) return decoder.error();
  return value;
}

}  // namespace bulkhead::wire
