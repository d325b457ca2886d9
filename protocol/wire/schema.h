#pragma once

// The types of records and operations as plain data, for code that is driven by the declarations:
// the HTTP routes, OpenAPI, and the generator of the Python and TypeScript records.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "protocol/wire/codec.h"
#include "protocol/wire/notes.h"
#include "protocol/wire/operation.h"

namespace bulkhead::wire {

// clang-format off
enum class ValueKind {
  kFlag, kCount, kInteger, kNumber, kText, kBytes, kBody, kMessageId, kDuration, kInstant,
  kList, kMap, kRecord, kAnyOf
};
// clang-format on
BH_ENUM_NAMES(ValueKind, "flag", "count", "integer", "number", "text", "bytes", "body",
              "message_id", "duration", "instant", "list", "map", "record", "any_of")

// The type of one value, and for a field also its key and what is known of it.
struct Schema {
  // Gives a record its name, and its fields their notes.
  void Annotate(const RecordNotes& notes);

  ValueKind kind = ValueKind::kText;
  // A record's fields, the one type of a list's or map's items, or a variant's alternatives.
  std::vector<Schema> parts;
  std::string_view name;  // These two are a record's.
  std::string_view text;
  FieldNote note;
  bool optional = false;
  std::optional<Body> initial;  // The default of a plain value that is not optional.

  BH_FIELDS(kind, parts, name, text, note, optional, initial)
};

// `initial` is the value that a field has when its key is missing.
template <class T>
Schema SchemaOf(const T& initial);

template <class T>
Schema SchemaOf(const std::vector<T>& /*initial*/) {
  return {ValueKind::kList, {SchemaOf(T{})}};
}

template <class T>
Schema SchemaOf(const std::map<std::string, T>& /*initial*/) {
  return {ValueKind::kMap, {SchemaOf(T{})}};
}

// It follows those for lists and maps, since it can call only what is declared above it.
template <class T>
Schema SchemaOf(const std::optional<T>& /*initial*/) {
  Schema schema = SchemaOf(T{});
  schema.optional = true;
  schema.initial.reset();
  return schema;
}

template <class... Alternatives>
Schema SchemaOf(const std::variant<Alternatives...>& /*initial*/) {
  return {ValueKind::kAnyOf, {SchemaOf(Alternatives{})...}};
}

template <class T>
constexpr ValueKind KindOfPlainValue() {
  if (std::is_same_v<T, bool>) return ValueKind::kFlag;
  if (std::is_unsigned_v<T> || NumberEnum<T>) return ValueKind::kCount;
  if (std::is_integral_v<T>) return ValueKind::kInteger;
  if (std::is_floating_point_v<T>) return ValueKind::kNumber;
  if (std::is_same_v<T, Bytes>) return ValueKind::kBytes;
  if (std::is_same_v<T, Body>) return ValueKind::kBody;
  if (std::is_same_v<T, MessageId>) return ValueKind::kMessageId;
  if (std::is_same_v<T, Duration>) return ValueKind::kDuration;
  return std::is_same_v<T, Instant> ? ValueKind::kInstant : ValueKind::kText;
}

template <class T>
Schema SchemaOf(const T& initial) {
  Schema schema{Record<T> ? ValueKind::kRecord : KindOfPlainValue<T>()};
  if constexpr (Record<T>) {
    T::VisitFields(initial, [&](std::string_view key, const auto& field) {
      schema.parts.emplace_back(SchemaOf(field)).note.key = key;
    });
    if constexpr (requires { T::Notes(); }) schema.Annotate(T::Notes());
  } else {
    static_assert(
        std::is_convertible_v<T, std::string_view> || !requires { typename T::value_type; },
        "this nesting of containers needs SchemaOf declared earlier for the inner one");
    std::string packed;
    Encoder(packed).Write(initial);
    schema.initial = Body::Packed(std::move(packed));
  }
  if constexpr (NamedEnum<T>) {
    for (const std::string_view name : EnumNames(initial)) {
      if (name != "unknown") schema.note.choices.push_back(name);  // No broker sends that word.
    }
  }
  return schema;
}

struct OperationSchema {
  template <class Op>
  static OperationSchema Of() {
    return {Op::kOp, SchemaOf(Op{}), SchemaOf(typename Op::Answer{})};
  }

  Operation op;
  Schema request;
  Schema answer;

  BH_FIELDS(op, request, answer)
};

}  // namespace bulkhead::wire
