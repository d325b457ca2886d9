#pragma once

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

Command InitCommand();

}  // namespace bulkhead::cli
