#pragma once

// Reads and writes durations, sizes and counts as people spell them.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/time.h"

namespace bulkhead {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// "250ms", "1.5s", "1h30m", "2d"; a bare number is seconds.
Result<Duration> ParseDuration(std::string_view text);
// "512MiB", "1.5 GB", "64k"; a bare number is bytes. KB, MB and GB are decimal, the rest binary.
Result<uint64_t> ParseSize(std::string_view text);

std::string FormatDuration(Duration duration);
std::string FormatSize(uint64_t bytes);
// "1 file", "2 files".
std::string Count(uint64_t count, std::string_view noun);

}  // namespace bulkhead
