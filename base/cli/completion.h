#pragma once

// What `PROGRAM --complete WORD...` answers. The scripts in packaging/completion only pass it on,
// so they know no command and suit every version.

#include <span>
#include <string>

#include "base/cli/command.h"

namespace bulkhead::cli {

// `words` follow the program's name, and the last is the one being typed. The first line is "files"
// if the shell should offer paths. Else it is "words", and each other line is WORD, a tab and help.
std::string Complete(const Program& program, std::span<const std::string> words);

}  // namespace bulkhead::cli
