#pragma once

// A process's standard streams, in the order of their descriptors.

#include "protocol/wire/fields.h"

namespace bulkhead::supervisor {

enum class StdStream { kStdin, kStdout, kStderr };
BH_ENUM_NAMES(StdStream, "stdin", "stdout", "stderr")

}  // namespace bulkhead::supervisor
