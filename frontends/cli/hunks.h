#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace bulkhead::cli {

// A unified diff without its two lines of names, by the `diff` program. Not safe for a terminal.
Result<std::string> Hunks(std::string_view before, std::string_view after);

}  // namespace bulkhead::cli
