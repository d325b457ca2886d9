#pragma once

// Reads a command's words into its arguments.

#include <span>
#include <string>

#include <string_view>
#include "base/cli/command.h"

namespace bulkhead::cli {

// The option that is spelt `name`, as in "--follow" or "-f", or null.
const Parameter* FindOption(const Command& command, std::string_view name);

// Reads the words that follow a command's name. When they ask for help, the result has "--help"
// and no positionals.
Result<Arguments> Parse(const Command& command, std::span<const std::string> words);

}  // namespace bulkhead::cli
