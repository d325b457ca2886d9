#pragma once

// Compares two texts with the `diff` program, for the commands `diff` and `replay`.

#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::cli {

// Returns a unified diff without its two lines of file names. It is not safe for a terminal.
Result<std::string> Hunks(std::string_view before, std::string_view after);

}  // namespace bulkhead::cli
