#pragma once

#include "agentlink/cli/command.h"

namespace bulkhead::cli {

Command DoctorCommand();

}  // namespace bulkhead::cli
