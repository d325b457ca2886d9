#pragma once

// The macros by which a struct or an enum lists its fields or names, for the codec.

#include <array>
#include <cstddef>
#include <string_view>

namespace bulkhead::wire {

// A key that is a C++ keyword has an underscore after it as a member.
consteval std::string_view KeyOf(std::string_view member) {
  return member.ends_with('_') ? member.substr(0, member.size() - 1) : member;
}

}  // namespace bulkhead::wire

// BH_FIELDS(a, b) in a struct makes it a MessagePack map with the keys "a" and "b", for the
// functions in codec.h. So a member's name is part of the wire, or of the stored format.
#define BH_FIELDS(...)                                                                     \
  template <class Self, class Visit>                                                       \
  static void VisitFields([[maybe_unused]] Self& self_, [[maybe_unused]] Visit&& visit_) { \
    __VA_OPT__(BH_RESCAN(BH_RESCAN(BH_VISIT(__VA_ARGS__))))                                \
  }

// The same in a struct that has all the fields of `Base`, and then its own.
#define BH_FIELDS_AFTER(Base, ...)                       \
  template <class Self, class Visit>                     \
  static void VisitFields(Self& self_, Visit&& visit_) { \
    Base::VisitFields(self_, visit_);                    \
    BH_RESCAN(BH_RESCAN(BH_VISIT(__VA_ARGS__)))          \
  }

#define BH_VISIT(field, ...)                            \
  visit_(::bulkhead::wire::KeyOf(#field), self_.field); \
  __VA_OPT__(BH_VISIT_AGAIN BH_PARENS(__VA_ARGS__))
#define BH_VISIT_AGAIN() BH_VISIT
#define BH_PARENS ()
#define BH_RESCAN(...) BH_RESCAN4(BH_RESCAN4(BH_RESCAN4(BH_RESCAN4(__VA_ARGS__))))
#define BH_RESCAN4(...) BH_RESCAN1(BH_RESCAN1(BH_RESCAN1(BH_RESCAN1(__VA_ARGS__))))
#define BH_RESCAN1(...) __VA_ARGS__

// BH_ENUM_NAMES(Colour, "red", "green"), beside an enum that counts from 0, makes it a string.
// If the last name is "unknown", it stands for any word of a later version's.
#define BH_ENUM_NAMES(Enum, ...)                           \
  constexpr auto EnumNames(Enum /*tag*/) {                 \
    return std::to_array<std::string_view>({__VA_ARGS__}); \
  }                                                        \
  constexpr std::string_view NameOf(Enum value) {          \
    return EnumNames(value)[static_cast<size_t>(value)];   \
  }
