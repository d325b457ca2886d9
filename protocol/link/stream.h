#pragma once

#include "protocol/wire/fields.h"

namespace bulkhead::supervisor {

// A process's standard streams, in the order of their descriptors.
enum class Stream { kStdin, kStdout, kStderr };
BH_ENUM_NAMES(Stream, "stdin", "stdout", "stderr")

}  // namespace bulkhead::supervisor
