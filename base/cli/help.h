#pragma once

// What a program says about its commands: --help, the man page, and a shell's completions.

#include <string>
#include <string_view>

#include <span>
#include "base/cli/command.h"

namespace bulkhead::cli {

// "-f, --follow", "--key K" or "ID..."
std::string Spelling(const Parameter& parameter);
std::string ParameterHelp(const Parameter& parameter);

// "agentlink send TO [BODY] [OPTIONS]"
std::string Usage(const Program& program, const Command& command);

std::string CommandHelp(const Program& program, const Command& command);

// Lists all the commands, or those of one group, such as "board".
std::string ProgramHelp(const Program& program, std::string_view group = "");

// The program's man page, in roff: all that --help says, for every command.
std::string Manual(const Program& program);

// What `PROGRAM --complete WORD...` answers. The scripts in packaging/completion only pass it on,
// so they know no command and suit every version.
// `words` follow the program's name, and the last is the one being typed. The first line is "files"
// if the shell should offer paths. Else it is "words", and each other line is WORD, a tab and help.
std::string Complete(const Program& program, std::span<const std::string> words);

}  // namespace bulkhead::cli
