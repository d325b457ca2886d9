#pragma once

#include <vector>

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

std::vector<Command> TemplateCommands();

}  // namespace bulkhead::cli
