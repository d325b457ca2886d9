#pragma once

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

Command PauseCommand();
Command ResumeCommand();

}  // namespace bulkhead::cli
