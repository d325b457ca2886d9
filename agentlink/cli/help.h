#pragma once

#include <string>
#include <string_view>

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

// "agentlink send TO [BODY] [OPTIONS]"
std::string Usage(const Program& program, const Command& command);

std::string CommandHelp(const Program& program, const Command& command);

// Lists all the commands, or those of one group, such as "board".
std::string ProgramHelp(const Program& program, std::string_view group = "");

}  // namespace bulkhead::cli
