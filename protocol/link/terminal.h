#pragma once

// The terminal of a command in a sandbox, as both the control API and the stream link have it.

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/wire/fields.h"

namespace bulkhead::supervisor {

struct WindowSize {
  uint16_t rows = 24;
  uint16_t columns = 80;

  BH_FIELDS(rows, columns)
};

// A pseudo-terminal for a command.
struct Terminal {
  WindowSize size;
  std::optional<std::string> term;  // For $TERM.

  BH_FIELDS(size, term)
};

}  // namespace bulkhead::supervisor
