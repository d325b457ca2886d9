#include "base/parallel.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>
#include <thread>
#include <utility>

#include "base/units.h"

namespace bulkhead::artifact {
namespace {

constexpr size_t kWorthAThread = 512 * kKiB;

bool HasSeveralCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > 1;
}

// The kernel's sched_attr, whose header clashes with libc's.
struct Scheduling {
  uint32_t size = sizeof(Scheduling);
  uint32_t policy = 0;
  uint64_t flags = 0;
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t slice = 0;  // In nanoseconds. Of two threads, the one with the shorter runs first.
  uint64_t deadline = 0;
  uint64_t period = 0;
};

constexpr uint64_t kBulkSlice = 10'000'000;

// Gives the slice that the thread had, if it was changed.
std::optional<uint64_t> SetSlice(uint64_t slice) {
  Scheduling scheduling;
  if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof scheduling, 0) != 0 ||
      scheduling.policy != SCHED_OTHER) {
    return std::nullopt;
  }
  const uint64_t earlier = std::exchange(scheduling.slice, slice);
  if (syscall(SYS_sched_setattr, 0, &scheduling, 0) != 0) return std::nullopt;
  return earlier;
}

}  // namespace

BulkWork::BulkWork() : earlier_slice_(SetSlice(kBulkSlice)) {}

BulkWork::~BulkWork() {
  if (earlier_slice_) SetSlice(*earlier_slice_);
}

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
