#pragma once

#include <string>

#include "base/fd.h"

namespace bulkhead::supervisor {

// Up to `limit` bytes that are waiting in a non-blocking pipe, and at most kPiece. At the pipe's
// end, closes it.
std::string ReadSome(Fd& pipe, size_t limit);

// How many bytes are waiting.
size_t Waiting(const Fd& pipe);

// Whether nothing has the other end open. Writing to a terminal does not tell.
bool HungUp(const Fd& pipe);

}  // namespace bulkhead::supervisor
