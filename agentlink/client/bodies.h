#pragma once

// Packs C++ values into message bodies, and unpacks them.  A value is a bool, a
// number, a std::string, a wire::Bytes or a Body; a std::optional, std::vector or std::map (with
// string keys) of values; or a struct with BH_FIELDS.

#include <string>
#include <string_view>
#include <type_traits>

#include "protocol/wire/codec.h"

namespace bulkhead::agentlink {

template <class T>
wire::Body Pack(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return wire::Body::Of(value);
  } else {
    std::string packed;
    wire::Encoder(packed).Write(value);
    return wire::Body::Packed(std::move(packed));
  }
}

// Keys that a struct lacks are ignored, and a member whose key is missing keeps its default.
template <class T>
Result<T> Unpack(const wire::Body& body) {
  Result<T> value = wire::Decode<T>(body.packed());
  if (value) return value;
  constexpr std::string_view kWhole = "the frame";
  Error error = value.error();
  if (error.message.starts_with(kWhole)) error.message.replace(0, kWhole.size(), "the body");
  return error;
}

}  // namespace bulkhead::agentlink
