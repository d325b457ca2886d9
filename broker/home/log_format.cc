#include "broker/home/log_format.h"

#include <ctime>

#include "base/format.h"
#include "base/text.h"
#include "base/time.h"
#include "protocol/wire/json.h"

namespace bulkhead {
namespace {

struct JsonLogRecord {
  std::string time;
  std::string_view level;
  std::string message;

  BH_FIELDS(time, level, message)
};

}  // namespace

std::string JsonLogLine(std::string_view level, std::string_view message) {
  const Instant now = Now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%FT%T", &utc);
  const auto milliseconds = now.time_since_epoch().count() % 1000;
  const JsonLogRecord record{Format("{}.{:03}Z", time.data(), milliseconds), level,
                             Printable(message)};
  return cli::ToJson(record) + '\n';
}

}  // namespace bulkhead
