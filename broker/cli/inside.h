#pragma once

// The commands that look inside a sandbox, beside `exec` and `logs`.

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

Command ShellCommand();
Command CopyCommand();
Command ForwardCommand();

}  // namespace bulkhead::cli
