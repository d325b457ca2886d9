#include "broker/sandboxes/backend/seed_delivery.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/volumes/seed_merge.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

// Each costs a descriptor for every level of folders.
constexpr size_t kMostUnconfirmedSeeds = 8;

// None if the file is missing.
std::vector<std::string> ReadLines(const fs::path& file) {
  const Result<std::string> text = ReadFile(file, 64 * kMiB);
  std::istringstream stream(text ? *text : "");
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// An imported volume's files may hold anything, and a stamp becomes part of a path.
std::vector<std::string> ReadStamps(const fs::path& file) {
  std::vector<std::string> stamps = ReadLines(file);
  std::erase_if(stamps, [](const std::string& line) { return !artifact::Digest::FromHex(line); });
  return stamps;
}

bool IsUpToDate(const Volume& volume, const Seed& seed) {
  const auto is_other = [&](const std::string& stamp) { return stamp != seed.stamp; };
  return StampOf(volume) == seed.stamp &&
         std::ranges::none_of(ReadStamps(volume.unconfirmed()), is_other);
}

bool IsNew(const Volume& volume) {
  std::error_code error;
  return !fs::exists(volume.stamp(), error) && !fs::exists(volume.base().workspace(), error) &&
         (!fs::exists(volume.workspace(), error) || fs::is_empty(volume.workspace(), error));
}

MergeInputs InputsFor(const Volume& volume, const Seed& seed, const fs::path& cache,
                      std::vector<fs::path> given) {
  const fs::path seeds = seed.folder.parent_path();
  const std::optional<std::string> had = StampOf(volume);
  MergeInputs inputs{.old_seeds = {had ? seeds / *had : fs::path()},
                     .new_seed = seed.folder,
                     .under_seed = std::move(given)};
  for (const std::string& stamp : ReadStamps(volume.unconfirmed())) {
    if (inputs.old_seeds.size() <= kMostUnconfirmedSeeds) inputs.old_seeds.push_back(seeds / stamp);
  }
  inputs.workspace = VolumeLayersOf(volume, cache).workspace;
  inputs.workspace.insert(inputs.workspace.begin(),
                          {volume.workspace(), volume.base().workspace()});
  return inputs;
}

// The sandbox's user may not be the broker's, so all may read it.
Result<void> WriteUpdate(const MergePlan& plan, const fs::path& update) {
  const fs::path files = update / kChangedFiles;
  const fs::path steps = supervisor::SeedSteps::FileOf(files);
  constexpr auto kReadable = fs::perms::owner_read | fs::perms::group_read | fs::perms::others_read;
  const auto make_folder = [](const fs::path& folder) {
    fs::create_directories(folder);
    fs::permissions(folder, static_cast<fs::perms>(0755));
  };
  try {
    make_folder(update);
    make_folder(files);
    for (const MergePlan::Copy& copy : plan.copies) {
      const fs::path to = files / copy.to;
      if (!copy.from) {
        make_folder(to);
      } else if (fs::is_symlink(*copy.from)) {
        fs::copy_symlink(*copy.from, to);
      } else {
        fs::copy_file(*copy.from, to);
        fs::permissions(to, kReadable, fs::perm_options::add);
      }
    }
    BH_TRY(ReplaceFile(steps, wire::Encode(plan.steps), false));
    fs::permissions(steps, kReadable, fs::perm_options::add);
  } catch (const fs::filesystem_error& error) {
    return SystemError(error.code().value(), "cannot write " + update.native());
  }
  return {};
}

Result<SeedDelivery> PrepareUpdate(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  const MergeInputs inputs = InputsFor(volume, *spec.seed, spec.layers,
                                       GivenLayers(volume, spec.layers, spec.root, spec.snapshot));
  BH_ASSIGN(MergePlan plan, PlanMerge(inputs));
  const Seed update{LifeFolder{spec.folder}.kit() / kSeedUpdate, spec.seed->stamp,
                    /*is_update=*/true};
  BH_TRY(RemoveTree(update.folder));  // A life that falls back to another kind starts twice.
  BH_TRY(WriteUpdate(plan, update.folder));
  if (!plan.conflicts.empty()) {
    std::vector<std::string> untold = ReadLines(volume.conflicts());
    std::erase_if(untold, [&](const std::string& line) {
      return std::ranges::find(plan.conflicts, line) != plan.conflicts.end();
    });
    untold.insert(untold.end(), plan.conflicts.begin(), plan.conflicts.end());
    BH_TRY(ReplaceFile(volume.conflicts(), Join(untold, "\n"), false));
  }
  return SeedDelivery{update, std::move(plan.conflicts)};
}

// A life may copy its seed and never say so, as when its program is missing. The next update must
// not take those files for the agent's edits.
Result<void> NoteUnconfirmed(const Volume& volume, const std::string& stamp) {
  std::vector<std::string> stamps = ReadStamps(volume.unconfirmed());
  std::erase(stamps, stamp);
  stamps.insert(stamps.begin(), stamp);
  stamps.resize(std::min(stamps.size(), kMostUnconfirmedSeeds));
  std::error_code ignored;  // The next step says what is wrong.
  fs::create_directories(volume.folder, ignored);
  return ReplaceFile(volume.unconfirmed(), Join(stamps, "\n"), false);
}

}  // namespace

Result<SeedDelivery> PrepareSeed(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  if (!spec.seed || IsUpToDate(volume, *spec.seed)) return SeedDelivery{};
  SeedDelivery delivery{spec.seed};
  if (!IsNew(volume)) {
    Result<SeedDelivery> update = PrepareUpdate(spec);
    if (!update) {
      return Fail(update.error().code, "cannot update its `files`: {}", update.error().message);
    }
    delivery = std::move(*update);
  }
  if (!spec.agent.fresh && spec.purpose != Purpose::kBake)
    BH_TRY(NoteUnconfirmed(volume, spec.seed->stamp));
  BH_TRY(ReplaceFile(LifeFolder{spec.folder}.stamp(), spec.seed->stamp, false));
  return delivery;
}

void ConfirmSeed(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  if (std::rename(LifeFolder{spec.folder}.stamp().c_str(), volume.stamp().c_str()) == 0) {
    unlink(volume.unconfirmed().c_str());
  }
}

std::vector<std::string> TakeConflicts(const Volume& volume) {
  std::vector<std::string> conflicts = ReadLines(volume.conflicts());
  unlink(volume.conflicts().c_str());
  return conflicts;
}

Result<std::vector<std::string>> PredictConflicts(const Volume& volume, const Seed& seed,
                                                  const fs::path& cache,
                                                  std::vector<fs::path> given) {
  if (IsUpToDate(volume, seed) || IsNew(volume)) return std::vector<std::string>();
  BH_ASSIGN(MergePlan plan, PlanMerge(InputsFor(volume, seed, cache, std::move(given))));
  return std::move(plan.conflicts);
}

std::optional<std::string> StampOf(const Volume& volume) {
  const std::vector<std::string> stamps = ReadStamps(volume.stamp());
  return stamps.empty() ? std::nullopt : std::optional(stamps.front());
}

std::vector<fs::path> GivenLayers(const Volume& volume, const fs::path& cache, const Root& root,
                                  const std::optional<std::string>& snapshot) {
  std::vector<fs::path> layers = VolumeLayersOf(volume, cache).workspace;
  if (access(volume.whole().c_str(), F_OK) != 0) return layers;
  if (snapshot) layers.push_back(Layer{cache / *snapshot}.workspace());
  for (const std::string& name : root.layers) layers.push_back(Layer{cache / name}.workspace());
  return layers;
}

}  // namespace bulkhead::sandbox
