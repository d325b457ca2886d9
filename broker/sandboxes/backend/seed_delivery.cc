#include "broker/sandboxes/backend/seed_delivery.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include <fcntl.h>
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/folder_sink.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/backend/layering.h"
#include "broker/sandboxes/backend/life_folder.h"
#include "broker/sandboxes/volumes/seed_merge.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {
namespace {

// Each costs a descriptor for every level of folders.
constexpr size_t kMostUnconfirmedSeeds = 8;

// None if the file is missing.
std::vector<std::string> ReadLines(const fs::path& file) {
  const Result<std::string> text = ReadFile(file, 64 * kMiB);
  return SplitSkippingEmpty(text ? *text : "", '\n');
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

// The sandbox's user may not be the broker's, so all may read what these two write.
Result<FolderSink> Readable(Result<FolderSink> folder) {
  if (folder) BH_TRY(SetAttributes(folder->fd(), {.mode = 0755}));
  return folder;
}

Result<void> CopyReadable(const fs::path& from, const FolderSink& folder, const std::string& name) {
  const mode_t mode = ModeAt(AT_FDCWD, from.c_str());
  if (S_ISLNK(mode)) {
    BH_ASSIGN(const std::string target, ReadLinkAt(AT_FDCWD, from.c_str(), name));
    return folder.AddSymlink(name, target);
  }
  BH_ASSIGN(const Fd source, OpenFileAt(AT_FDCWD, from.c_str(), name));
  BH_ASSIGN(const Fd copy, folder.AddFile(name, S_IRUSR | S_IWUSR));
  BH_TRY(CopyBytes(source.get(), copy.get(), name));
  return SetAttributes(copy.get(), {.mode = (mode & ALLPERMS) | 0444});
}

Result<void> WriteUpdate(const MergePlan& plan, const fs::path& update) {
  BH_ASSIGN(const FolderSink top, Readable(FolderSink::Create(update)));
  std::vector<FolderSink> folders(1);  // From the top of the files down to the current one's.
  BH_ASSIGN(folders[0], Readable(top.AddFolder(kChangedFiles, S_IRWXU)));
  for (const MergePlan::Copy& copy : plan.copies) {
    folders.resize(std::distance(copy.to.begin(), copy.to.end()));
    if (copy.from) {
      BH_TRY(CopyReadable(*copy.from, folders.back(), copy.to.filename()));
    } else {
      BH_ASSIGN(FolderSink made, Readable(folders.back().AddFolder(copy.to.filename(), S_IRWXU)));
      folders.push_back(std::move(made));
    }
  }
  BH_ASSIGN(const Fd steps, top.AddFile(supervisor::SeedSteps::FileOf(kChangedFiles), S_IRUSR));
  BH_TRY(WriteAll(steps.get(), wire::Encode(plan.steps)));
  return SetAttributes(steps.get(), {.mode = 0644});
}

Result<SeedDelivery> PrepareUpdate(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  const MergeInputs inputs = InputsFor(volume, *spec.seed, spec.layers,
                                       GivenLayers(volume, spec.layers, spec.root, spec.snapshot));
  BH_ASSIGN(MergePlan plan, PlanMerge(inputs));
  const Seed update{LifeFolder{spec.folder}.kit() / kSeedUpdate, spec.seed->stamp,
                    /*is_update=*/true};
  BH_TRY(RemoveTree(update.folder));  // A life that falls back to another kind starts twice.
  BH_TRY(Reworded(WriteUpdate(plan, update.folder), "cannot write " + update.folder.native()));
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
  BH_TRY(MakeFolders(volume.folder));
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
