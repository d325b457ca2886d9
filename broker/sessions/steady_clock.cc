#include "broker/sessions/steady_clock.h"

#include <sstream>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "broker/sessions/log.h"

namespace bulkhead::sessions {
namespace {

Duration Uptime() {
  return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

SteadyClock::SteadyClock(const fs::path& file) : boot_(bulkhead::Now() - Uptime()) {
  // The file has two lines: the boot's id, and when the boot began.
  const Result<std::string> id = ReadFile("/proc/sys/kernel/random/boot_id", kKiB);
  if (!id) return;
  const Result<std::string> stored = ReadFile(file, kKiB);
  Duration::rep boot = 0;
  if (stored && stored->starts_with(*id) &&
      std::istringstream(stored->substr(id->size())) >> boot) {
    boot_ = Instant(Duration(boot));
    return;
  }
  const Result<void> written =
      ReplaceFile(file, Format("{}{}\n", *id, boot_.time_since_epoch().count()), /*sync=*/false);
  if (!written) LogError(written.error().message);
}

Instant SteadyClock::Now() const { return boot_ + Uptime(); }

}  // namespace bulkhead::sessions
