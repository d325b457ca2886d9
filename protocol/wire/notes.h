#pragma once

// What OpenAPI and the generated libraries say of a record, beyond its fields' names and types. A
// record that has anything to say has `static RecordNotes Notes()`. Notes check no input: the code
// that handles a call does that.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "protocol/wire/fields.h"

namespace bulkhead::wire {

inline constexpr std::string_view kNamePattern = "^[A-Za-z][A-Za-z0-9_-]*$";
inline constexpr std::string_view kInstancePattern = "^[A-Za-z][A-Za-z0-9_.-]*$";
inline constexpr std::string_view kRefPattern = "^sha256:[0-9a-f]{64}$";

struct FieldNote {
  std::string_view key;
  std::string_view text;
  bool required = false;                  // In a request.
  std::string_view pattern;               // Of a string, or of each string in a list.
  std::vector<std::string_view> choices;  // All that a string can be.
  std::vector<std::string_view> keys;     // Those that a Body has at least, if it is always a map.
  std::optional<uint64_t> least;          // Of a number, or of a list's length.
  std::optional<uint64_t> most;
  std::string_view absent;   // In JSON: what a library's record has when the frame lacks the key.
  bool in_routes = true;     // If not, it is no query parameter, and OpenAPI leaves it out.
  bool in_libraries = true;  // If not, the Python and TypeScript records leave it out.

  BH_FIELDS(key, text, choices, absent, in_libraries)
};

struct RecordNotes {
  std::string_view name;  // Its type's, in generated code. Without one it gets no type of its own.
  std::string_view text;
  std::vector<FieldNote> fields;
};

}  // namespace bulkhead::wire
