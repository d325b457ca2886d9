#pragma once

#include <span>
#include <string>

#include "base/cli/command.h"

namespace bulkhead::cli {

// Reads the words that follow a command's name. When they ask for help, the result has "--help"
// and nothing else.
Result<Arguments> Parse(const Command& command, std::span<const std::string> words);

}  // namespace bulkhead::cli
