#include "agentlink/channel/transport.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"

namespace bulkhead::agentlink {

int MillisecondsUntil(Deadline deadline) {
  const Duration left = TimeLeft(deadline).value_or(Duration(-1));
  return static_cast<int>(std::min<int64_t>(left.count(), std::numeric_limits<int>::max()));
}

Deadline DeadlineAfter(std::optional<Duration> timeout) {
  constexpr Duration kLongest = std::chrono::years(100);  // The clock overflows at 292.
  if (!timeout) return std::nullopt;
  return std::chrono::steady_clock::now() + std::min(*timeout, kLongest);
}

std::optional<Duration> TimeLeft(Deadline deadline) {
  if (!deadline) return std::nullopt;
  const Duration left = std::chrono::ceil<Duration>(*deadline - std::chrono::steady_clock::now());
  return std::max(left, Duration::zero());
}

Deadline Earlier(Deadline a, Deadline b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
}

Result<fs::path> AgentSocket() {
  constexpr std::string_view kScheme = "ipc://";
  const char* const value = std::getenv("AGENTLINK_ENDPOINT");
  const std::string_view endpoint = value != nullptr ? value : "";
  if (endpoint.empty()) {
    return Error{Code::kUnavailable,
                 "AGENTLINK_ENDPOINT is not set, so this is not an agent's sandbox; from the host, "
                 "use `bulkhead send`, `bulkhead ask` or `bulkhead exec`"};
  }
  if (!endpoint.starts_with(kScheme) || endpoint == kScheme) {
    return Fail(Code::kInvalid, "AGENTLINK_ENDPOINT is \"{}\", which is not ipc://PATH",
                Excerpt(endpoint));
  }
  return fs::path(endpoint.substr(kScheme.size()));
}

}  // namespace bulkhead::agentlink
