#pragma once

// The text of --help, and the pieces that it shares with the man page.

#include <string>
#include <string_view>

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

}  // namespace bulkhead::cli
