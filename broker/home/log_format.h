#pragma once

#include <array>
#include <string>
#include <string_view>

namespace bulkhead {

enum class LogFormat { kText, kJson };
inline constexpr std::array<std::string_view, 2> kLogFormatNames = {"text", "json"};

// {"time":…,"level":…,"message":…} and a line break, for any bytes. The time is now.
std::string JsonLogLine(std::string_view level, std::string_view message);

}  // namespace bulkhead
