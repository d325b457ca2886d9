#include "broker/sandboxes/local/local_backend.h"

#include <unistd.h>

#include "base/fs/remove.h"
#include "broker/sandboxes/local/interruption.h"
#include "broker/sandboxes/local/local_box.h"
#include "broker/sandboxes/volumes/disk_usage.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

SandboxesOptions WithDefaults(SandboxesOptions options) {
  std::error_code ignored;  // Each start then reports what is missing.
  if (options.agentlink.empty()) {
    options.agentlink = fs::read_symlink("/proc/self/exe", ignored).replace_filename("agentlink");
  }
  // The cgroups' names come from the home as it was given, and older brokers' must be found again.
  options.machine.home = options.home;
  options.home = fs::weakly_canonical(options.home, ignored);
  return options;
}

}  // namespace

LocalBackend::LocalBackend(Loop& loop, SandboxesOptions options,
                           std::function<void(const std::string&)> report)
    : loop_(loop),
      options_(WithDefaults(std::move(options))),
      limits_(loop, options_.machine, std::move(report)) {}

void LocalBackend::PrepareCgroups() {
  loop_.Offload([this] { limits_.pool.Prepare(); });
}

Result<void> LocalBackend::Check(const topologies::Agent& agent,
                                 const providers::Providers& /*providers*/) const {
  return limits_.pool.controllers().Check(agent);
}

Result<std::unique_ptr<Box>> LocalBackend::Create(LifeSpec spec, BoxEvents events) {
  return MakeBox(std::move(spec), std::move(events), /*is_adopted=*/false);
}

std::unique_ptr<Box> LocalBackend::Adopt(LifeSpec spec, BoxEvents events) {
  return MakeBox(std::move(spec), std::move(events), /*is_adopted=*/true);
}

std::unique_ptr<Box> LocalBackend::MakeBox(LifeSpec spec, BoxEvents events, bool is_adopted) {
  const LifeFolder folder{spec.folder};
  const topologies::Resources& declared = spec.agent.limits;
  cgroups::LimitRecord record =
      is_adopted ? cgroups::LimitRecord::Of(folder)
                 : cgroups::LimitRecord{declared.memory, declared.processes, declared.disk};
  auto limits =
      std::make_shared<cgroups::LifeLimits>(limits_.pool, folder, spec.volume, std::move(record));
  const bool is_isolated = spec.agent.sandbox != topologies::SandboxKind::kLocal;
  const LocalBox::BackendParts backend{options_, is_isolated ? *bubblewrap_ : *no_isolation_,
                                       limits_, launches_};
  return std::make_unique<LocalBox>(backend, std::move(limits), std::move(spec), std::move(events),
                                    is_adopted);
}

BoxRemains LocalBackend::Inspect(const topologies::Agent* /*agent*/,
                                 const fs::path& life_folder) const {
  const LifeFolder folder{life_folder};
  const std::optional<ProcessId> warden = ReadProcessId(folder.warden());
  const std::optional<Ending> ending = folder.ReadEnding();
  const bool is_running = warden && !IsExitingOrGone(*warden);
  const bool was_interrupted = WardenWasInterrupted(folder);
  return {.is_undisturbed = is_running && !was_interrupted && !WardenHasSignalPending(folder),
          .was_interrupted = was_interrupted,
          .has_vanished =
              was_interrupted || (ending ? ending->cause == Cause::kInterrupted : !is_running),
          .has_run = access(folder.told().c_str(), F_OK) == 0 ||
                     access(folder.ending().c_str(), F_OK) == 0};
}

Task<Result<void>> LocalBackend::Reap(fs::path life_folder) {
  const LifeFolder folder{life_folder};
  // The cgroups go first, since what they hold frozen takes no signal.
  const auto release = [&pool = limits_.pool, folder] {
    return cgroups::LifeLimits(pool, folder, {}, cgroups::LimitRecord::Of(folder)).Release();
  };
  const Result<void> released = co_await loop_.Offload(release);
  if (!released) limits_.report(released.error().message);
  if (Fd process = OpenWarden(folder)) {
    WardenProcess warden(loop_, folder, std::move(process));
    warden.Destroy();
    co_await warden.WaitUntilGone();
  }
  const auto remove = [life_folder] { return bulkhead::RemoveTree(life_folder); };
  co_return co_await loop_.Offload(remove);
}

Promise<std::optional<uint64_t>> LocalBackend::MeasureDisk(const fs::path& volume) {
  return limits_.measurements.Offload([volume] {
    const Result<uint64_t> used = cgroups::MeasureVolume(volume, {}, cgroups::ClosedFolders::kSkip);
    return used ? std::optional(*used) : std::nullopt;
  });
}

}  // namespace bulkhead::sandbox
