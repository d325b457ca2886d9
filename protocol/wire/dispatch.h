#pragma once

#include <variant>

#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::wire {

// Decodes an untrusted frame as the one of a variant's calls whose kOp is `op`. Nothing if there
// is none.
template <class Variant, size_t kIndex = 0>
std::optional<Result<Variant>> DecodeCall(std::string_view op, std::string_view frame,
                                          size_t nesting) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    using Op = std::variant_alternative_t<kIndex, Variant>;
    if (op != Op::kOp) return DecodeCall<Variant, kIndex + 1>(op, frame, nesting);
    Variant call(std::in_place_index<kIndex>);
    Decoder decoder(frame, {.strict = true, .nesting = nesting, .ignored = CallHeader::kKeys});
    if (!decoder.Read(std::get<kIndex>(call))) return Result<Variant>(decoder.error());
    return Result<Variant>(std::move(call));
  }
}

template <class Variant>
std::vector<std::string> OpNames() {
  return []<class... Ops>(const std::variant<Ops...>* /*tag*/) {
    return std::vector{std::string(Ops::kOp)...};
  }(static_cast<const Variant*>(nullptr));
}

template <class Variant>
std::optional<Duration> TimeoutOf(const Variant& call) {
  return std::visit(
      [](const auto& op) -> std::optional<Duration> {
        if constexpr (requires { op.timeout_ms; }) return op.timeout_ms;
        return std::nullopt;
      },
      call);
}

template <class Variant>
std::string_view OpOf(const Variant& call) {
  return std::visit([](const auto& op) { return op.kOp; }, call);
}

}  // namespace bulkhead::wire
