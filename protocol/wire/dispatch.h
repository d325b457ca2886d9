#pragma once

// Working with lists of operations: finding one by its name, and decoding a frame as that one. A
// list is a variant, or a tuple that may hold other lists.

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::wire {

template <class Op, class Variant>
inline constexpr bool kIsAlternative = false;
template <class Op, class... Ops>
inline constexpr bool kIsAlternative<Op, std::variant<Ops...>> = (std::is_same_v<Op, Ops> || ...);

template <class Op>
struct OperationWalk {
  static void Visit(auto& visit) { visit.template operator()<Op>(); }
};
template <template <class...> class List, class... Items>
struct OperationWalk<List<Items...>> {
  static void Visit(auto& visit) { (OperationWalk<Items>::Visit(visit), ...); }
};

// Calls `visit`, a lambda of the form []<class Op> {...}, for each operation of the list.
template <class List>
void ForEachOperation(auto visit) {
  OperationWalk<List>::Visit(visit);
}

// The refusal of a call whose `op` is none of `known`.
Error UnknownOp(std::string_view op, const std::vector<std::string>& known);

template <class List>
Error UnknownOp(std::string_view op) {
  std::vector<std::string> known;
  ForEachOperation<List>([&]<class Op> { known.emplace_back(Op::kOp.name); });
  return UnknownOp(op, known);
}

// Decodes an untrusted frame, whose envelope has been read, as a call of that operation.
template <class Op>
Result<Op> DecodeFields(std::string_view frame, size_t nesting) {
  return Decode<Op>(frame, {.strict = true, .nesting = nesting, .ignored = CallHeader::kKeys});
}

// The same for the one of a variant's operations that is named `op`, in place. Nothing if there is
// none.
template <class Variant, size_t kIndex = 0>
std::optional<Result<Variant>> DecodeCall(std::string_view op, std::string_view frame,
                                          size_t nesting) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    using Op = std::variant_alternative_t<kIndex, Variant>;
    if (op != Op::kOp.name) return DecodeCall<Variant, kIndex + 1>(op, frame, nesting);
    Variant call(std::in_place_index<kIndex>);
    Decoder decoder(frame, {.strict = true, .nesting = nesting, .ignored = CallHeader::kKeys});
    if (!decoder.Read(std::get<kIndex>(call))) return Result<Variant>(decoder.error());
    return Result<Variant>(std::move(call));
  }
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
  return std::visit([](const auto& op) { return op.kOp.name; }, call);
}

}  // namespace bulkhead::wire
