#include "broker/home/log_format.h"

#include <ctime>

#include "base/format.h"
#include "base/text.h"
#include "base/time.h"

namespace bulkhead {

std::string JsonLogLine(std::string_view level, std::string_view message) {
  std::string escaped;
  for (const char letter : Printable(message)) {
    if (letter == '"' || letter == '\\' || letter == '\t') escaped += '\\';
    escaped += letter == '\t' ? 't' : letter;
  }
  const Instant now = Now();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%FT%T", &utc);
  return Format(R"({{"time":"{}.{:03}Z","level":"{}","message":"{}"}})", time.data(),
                now.time_since_epoch().count() % 1000, level, escaped) +
         '\n';
}

}  // namespace bulkhead
