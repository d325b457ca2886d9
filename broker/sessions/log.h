#pragma once

#include <string_view>

#include "broker/home/log_format.h"

namespace bulkhead::sessions {

// Also takes in what the store logs. Call it before starting any thread.
void StartLog(LogFormat format);

// The broker's own log, on stderr. The text is made safe for a terminal.
void LogInfo(std::string_view text);
void LogError(std::string_view text);

}  // namespace bulkhead::sessions
