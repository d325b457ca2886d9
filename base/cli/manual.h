#pragma once

// Writes a program's man page from its table of commands.

#include <string>

#include "base/cli/command.h"

namespace bulkhead::cli {

// The program's man page, in roff: all that --help says, for every command.
std::string Manual(const Program& program);

}  // namespace bulkhead::cli
