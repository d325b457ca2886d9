#pragma once

#include <string_view>

namespace bulkhead::host {

// The broker's own log, on stderr. The text is made safe for a terminal.
void LogInfo(std::string_view text);
void LogError(std::string_view text);

}  // namespace bulkhead::host
