#pragma once

// Finds the parts of JSON that cannot be parsed as a whole, so that a call with half a surrogate
// pair or a stray byte in one string can still be answered under its own id. Nothing is validated.

#include <optional>
#include <string_view>
#include <vector>

namespace bulkhead::cli {

// The text of each item of the array that `text` is. Nothing if it is no array, or is not closed.
std::optional<std::vector<std::string_view>> JsonItems(std::string_view text);

// The text of the value of `key` in the object that `text` is, or is the start of.
std::optional<std::string_view> JsonMember(std::string_view text, std::string_view key);

}  // namespace bulkhead::cli
