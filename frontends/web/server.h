#pragma once

// `bulkhead web` itself: the listener and its threads.

#include "base/cli/command.h"

namespace bulkhead::web {

// Listens, prints the link, and serves each connection on a thread of its own until a signal ends
// the process. It keeps nothing that the end could lose.
Result<int> Serve(const cli::Arguments& arguments);

}  // namespace bulkhead::web
