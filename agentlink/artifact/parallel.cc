#include "agentlink/artifact/parallel.h"

#include <sched.h>

#include <system_error>
#include <thread>

#include "base/units.h"

namespace bulkhead::artifact {
namespace {

constexpr size_t kWorthAThread = 512 * kKiB;

bool HasSeveralCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > 1;
}

}  // namespace

void InParallel(size_t bytes, const std::function<void()>& one,
                const std::function<void()>& other) {
  std::jthread beside;
  try {
    if (bytes >= kWorthAThread && HasSeveralCores()) beside = std::jthread(other);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): at `limits.processes`.
  }
  one();
  if (!beside.joinable()) other();
}

}  // namespace bulkhead::artifact
