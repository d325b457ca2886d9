#pragma once

#include "agentlink/mcp/tool.h"

namespace bulkhead::mcp {

// Serves on stdin and stdout until stdin ends, and gives the exit code. If a tool is still stuck
// then, the process exits instead.
int ServeStdio(const ToolSet& offer);

}  // namespace bulkhead::mcp
