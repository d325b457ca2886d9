#pragma once

// The format of broker.log, which both the broker and its keeper write.

#include <array>
#include <string>
#include <string_view>

namespace bulkhead {

enum class LogFormat { kText, kJson };
inline constexpr std::array<std::string_view, 2> kLogFormatNames = {"text", "json"};

// Returns {"time":…,"level":…,"message":…} and a line break. `message` may hold any bytes.
std::string JsonLogLine(std::string_view level, std::string_view message);

}  // namespace bulkhead
