#pragma once

// The server's log.

#include <string_view>

#include "frontends/web/fields.h"

namespace bulkhead::web {

// Writes one line of JSON to stderr, from any thread.
void Log(std::string_view level, std::string_view message, const PackedFields& details = {});

}  // namespace bulkhead::web
