#pragma once

// The broker's own log, on stderr.

#include <string_view>

#include "broker/home/log_format.h"

namespace bulkhead::sessions {

// The log also takes in what the store logs. Call this before starting any thread.
void StartLog(LogFormat format);

// The text is made safe for a terminal.
void LogInfo(std::string_view text);
void LogError(std::string_view text);

}  // namespace bulkhead::sessions
