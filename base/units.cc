#include "base/units.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

void SkipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

// Consumes a number and its unit.
std::optional<double> TakeQuantity(std::string_view& text, std::initializer_list<Unit> units) {
  SkipSpaces(text);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(number) || std::signbit(number)) return std::nullopt;
  text.remove_prefix(end - text.data());
  SkipSpaces(text);
  std::string name;
  for (; !text.empty() && std::isalpha(static_cast<uint8_t>(text[0])); text.remove_prefix(1)) {
    name += static_cast<char>(std::tolower(text[0]));
  }
  SkipSpaces(text);
  for (const Unit& unit : units) {
    if (unit.name == name) return number * unit.scale;
  }
  return std::nullopt;
}

// "1.5" or "2", never "2.0".
std::string Short(double number) { return Format("{:g}", std::round(number * 10) / 10); }

}  // namespace

Result<Duration> ParseDuration(std::string_view text) {
  constexpr Duration kLongest = std::chrono::years(100);
  double total = 0;
  std::string_view rest = text;
  do {
    const bool first = rest.size() == text.size();
    const std::optional<double> part = TakeQuantity(rest, {{"ms", 1},
                                                           {"s", 1e3},
                                                           {"m", 6e4},
                                                           {"min", 6e4},
                                                           {"h", 36e5},
                                                           {"d", 864e5},
                                                           {first ? "" : "s", 1e3}});
    if (!part || (total += *part) > static_cast<double>(kLongest.count())) {
      return Fail(Code::kInvalid, "\"{}\" is not a duration; write it like 500ms, 30s, 5m or 1h30m",
                  Excerpt(text));
    }
  } while (!rest.empty());
  return Duration(total > 0 ? std::max<int64_t>(1, std::llround(total)) : 0);
}

Result<uint64_t> ParseSize(std::string_view text) {
  std::string_view rest = text;
  const std::optional<double> bytes = TakeQuantity(rest, {{"", 1},
                                                          {"b", 1},
                                                          {"k", 0x1p10},
                                                          {"kib", 0x1p10},
                                                          {"kb", 1e3},
                                                          {"m", 0x1p20},
                                                          {"mib", 0x1p20},
                                                          {"mb", 1e6},
                                                          {"g", 0x1p30},
                                                          {"gib", 0x1p30},
                                                          {"gb", 1e9},
                                                          {"t", 0x1p40},
                                                          {"tib", 0x1p40},
                                                          {"tb", 1e12}});
  if (!bytes || !rest.empty() || *bytes > 0x1p60) {
    return Fail(Code::kInvalid, "\"{}\" is not a size; write it like 4096, 64KiB, 512MiB or 2GiB",
                Excerpt(text));
  }
  return static_cast<uint64_t>(std::llround(*bytes));
}

std::string FormatDuration(Duration duration) {
  const int64_t ms = duration.count();
  if (ms < 1000) return Format("{}ms", ms);
  if (ms < 60'000) return Short(static_cast<double>(ms) / 1e3) + "s";
  const auto pair = [](int64_t count, int64_t per, char large, char small) {
    return Format("{}{}", count / per, large) +
           (count % per != 0 ? Format("{}{}", count % per, small) : "");
  };
  if (ms < 3'600'000) return pair(ms / 1000, 60, 'm', 's');
  if (ms < 86'400'000) return pair(ms / 60'000, 60, 'h', 'm');
  return pair(ms / 3'600'000, 24, 'd', 'h');
}

std::string FormatSize(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  for (const Unit unit : {Unit{"TiB", 0x1p40}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"KiB", 0x1p10}}) {
    if (size >= unit.scale) return Format("{} {}", Short(size / unit.scale), unit.name);
  }
  return Format("{} B", bytes);
}

std::string Count(uint64_t count, std::string_view noun) {
  return Format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace bulkhead
