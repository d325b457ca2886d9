#include "broker/sessions/shortage.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include <array>
#include <latch>
#include <system_error>
#include <thread>
#include <vector>

#include "base/fd.h"
#include "base/units.h"

namespace bulkhead::sessions {
namespace {

constexpr std::string_view kProcesses = "free processes";
constexpr std::string_view kDescriptors = "free descriptors";
constexpr std::string_view kDiskSpace = "free disk space";

// More than a failed command gives back by ending.
constexpr size_t kProbeThreads = 12;
// More than a start has open at once.
constexpr size_t kProbeDescriptors = 16;
// A program's failure reaches the broker a little after its cause.
constexpr std::chrono::seconds kShortageLag{1};
// So that a flood of failures costs the loop little.
constexpr std::chrono::milliseconds kProbeInterval{250};

// Bubblewrap and providers report an error number only as its text.
std::optional<std::string> ShortageNamedIn(std::string_view error) {
  constexpr auto kShortages = std::to_array<std::pair<int, std::string_view>>({
      {EAGAIN, kProcesses},
      {EMFILE, kDescriptors},
      {ENFILE, kDescriptors},
      {ENOMEM, "free memory"},
      {ENOBUFS, "free memory"},
      {ENOSPC, kDiskSpace},
      {EDQUOT, kDiskSpace},
  });
  // ENOSPC is also how a kernel that allows no user namespaces says so.
  if (error.starts_with("user namespaces are refused")) return std::nullopt;
  for (const auto& [number, thing] : kShortages) {
    if (error.find(std::generic_category().message(number)) != std::string_view::npos) {
      return std::string(thing);
    }
  }
  return std::nullopt;
}

bool CanStartThreads() {
  std::latch tried(1);
  std::vector<std::jthread> threads;
  try {
    while (threads.size() < kProbeThreads) threads.emplace_back([&] { tried.wait(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the count tells.
  }
  tried.count_down();
  return threads.size() == kProbeThreads;
}

bool CanOpenFiles() {
  std::array<Fd, kProbeDescriptors> files;
  for (Fd& file : files) file.Reset(open("/", O_PATH | O_CLOEXEC));
  return static_cast<bool>(files.back());
}

bool IsDiskFull(const fs::path& folder) {
  struct statvfs disk {};
  return statvfs(folder.c_str(), &disk) == 0 && disk.f_blocks > 0 &&
         disk.f_bavail * disk.f_frsize < kMiB;
}

}  // namespace

std::optional<std::string> Shortages::BehindFailedStart(const sandbox::Ending& ending) {
  std::optional<std::string> thing = ShortageNamedIn(ending.detail);
  if (thing == kProcesses) short_until_ = Clock::now() + kShortageLag;
  if (thing || ending.cause != sandbox::Cause::kNoSandbox) return thing;
  // These two can keep the warden's own error from being written down, or read.
  if (!CanOpenFiles()) thing = kDescriptors;
  if (IsDiskFull(home_)) thing = kDiskSpace;
  return thing;
}

std::optional<std::string> Shortages::BehindFailedProgram() {
  const Clock::time_point now = Clock::now();
  if (now >= short_until_ && now >= next_probe_) {
    next_probe_ = now + kProbeInterval;
    if (sandboxes_.AreShortOfProcesses() || !CanStartThreads()) short_until_ = now + kShortageLag;
  }
  return now < short_until_ ? std::optional(std::string(kProcesses)) : std::nullopt;
}

}  // namespace bulkhead::sessions
