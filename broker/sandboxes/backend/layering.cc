#include "broker/sandboxes/backend/layering.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/units.h"
#include "protocol/wire/codec.h"

namespace bulkhead::sandbox {
namespace {

using Names = std::vector<std::string>;
using VolumeFolder = fs::path (Layer::*)() const;

struct Pins {
  Names root;
  Names workspace;

  bool operator==(const Pins&) const = default;
  BH_FIELDS(root, workspace)
};

Pins ReadPins(const Volume& volume) {
  const Result<std::string> packed = ReadFile(volume.pins(), kMiB);
  if (!packed) return {};
  Result<Pins> pins = wire::Decode<Pins>(*packed);
  return pins ? std::move(*pins) : Pins();
}

// Those of `names` that have the part.
Result<Names> Having(VolumeFolder part, const Names& names, const fs::path& layers) {
  Names having;
  for (const std::string& name : names) {
    const Layer layer{layers / name};
    std::error_code error;
    if (fs::exists((layer.*part)(), error)) {
      having.push_back(name);
    } else if (!fs::exists(layer.folder, error)) {
      return Fail(Code::kNotFound,
                  "{} is missing from the template cache; `bulkhead up FILE --name SESSION` makes "
                  "it again, if its source has not changed",
                  layer.folder.native());
    }
  }
  return having;
}

Result<Pins> Pin(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  const Pins old = ReadPins(volume);
  Names wanted = spec.root.layers;
  if (spec.snapshot) wanted.insert(wanted.begin(), *spec.snapshot);
  std::error_code error;
  const bool is_changed =
      !fs::is_empty(volume.workspace(), error) || fs::exists(volume.base().workspace(), error);
  if (!old.workspace.empty() && is_changed) wanted = old.workspace;
  if (!wanted.empty() && fs::exists(volume.whole(), error)) wanted.clear();

  Pins pins{.root = spec.root.layers};
  BH_ASSIGN(pins.workspace, Having(&Layer::workspace, wanted, spec.layers));
  if (pins != old) BH_TRY(ReplaceFile(volume.pins(), wire::Encode(pins), false));
  return pins;
}

// `base` is the part's in a fork, and need not exist.
std::vector<fs::path> Beneath(VolumeFolder part, const fs::path& base, const Names& names,
                              const fs::path& layers) {
  std::vector<fs::path> folders;
  std::error_code error;
  if (fs::exists(base, error)) folders.push_back(base);
  for (const std::string& name : names) folders.push_back((Layer{layers / name}.*part)());
  return folders;
}

Result<std::optional<supervisor::Overlay>> OverlayOf(VolumeFolder part, const fs::path& base,
                                                     const Names& names, const LifeSpec& spec) {
  supervisor::Overlay overlay{.work = (Layer{Volume{spec.volume}.work()}.*part)(),
                              .passing = spec.agent.fresh || spec.purpose == Purpose::kBake};
  for (const fs::path& layer : Beneath(part, base, names, spec.layers)) {
    overlay.layers.push_back(layer);
  }
  if (overlay.layers.empty() && part != &Layer::root) return std::nullopt;
  std::error_code error;
  BH_TRY(MakeFolders(overlay.work));
  return overlay;
}

// Every life leaves empty folders and files where things were mounted. A tree that cannot be read
// quickly counts as having more.
bool HasContent(const fs::path& top) {
  constexpr int kMostEntries = 256;
  const Result<LayeredFolder> folder =
      LayeredFolder::Open({top}, {.opens_closed = false, .is_sorted = false});
  int entries = 0;
  const auto stop_at_content = [&](const LayeredFolder& /*folder*/,
                                   const LayeredFolder::Entry& entry) -> Result<bool> {
    const bool is_empty = entry.is_folder() || (entry.is_file() && entry.status.st_size == 0);
    return is_empty && ++entries <= kMostEntries ? Result<bool>(true) : Error();
  };
  return !folder || !folder->Walk(stop_at_content);
}

}  // namespace

Result<Stacks> PrepareStacks(const LifeSpec& spec, uid_t uid, gid_t gid) {
  const Volume volume{spec.volume};
  BH_TRY(PrepareVolume(volume, uid, gid));
  BH_ASSIGN(const Pins pins, Pin(spec));
  BH_ASSIGN(const Names homes, Having(&Layer::home, pins.root, spec.layers));
  BH_ASSIGN(const Names roots, Having(&Layer::root, pins.root, spec.layers));

  Stacks stacks{.workspace = {volume.workspace()}, .home = {volume.home()}};
  const Volume base = volume.base();
  if (!pins.workspace.empty()) stacks.given = Layer{spec.layers / pins.workspace[0]}.workspace();
  BH_ASSIGN(stacks.workspace.overlay,
            OverlayOf(&Layer::workspace, base.workspace(), pins.workspace, spec));
  BH_ASSIGN(stacks.home.overlay, OverlayOf(&Layer::home, base.home(), homes, spec));
  if (roots.empty() && spec.purpose != Purpose::kBake) return stacks;

  BH_ASSIGN(std::optional<supervisor::Overlay> overlay,
            OverlayOf(&Layer::root, roots.empty() ? "" : base.root(roots.front()), roots, spec));
  if (spec.root.is_image && !roots.empty()) {
    overlay->base = std::move(overlay->layers.back());
    overlay->layers.pop_back();
  }
  const fs::path top =
      spec.purpose == Purpose::kBake ? Layer{volume.folder}.root() : volume.root(roots.front());
  BH_TRY(PrepareFolder(top, uid, gid));
  stacks.root = {top, std::move(overlay)};
  return stacks;
}

Result<VolumeSources> PrepareSources(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  BH_TRY(PrepareVolume(volume, geteuid(), getegid()));
  BH_ASSIGN(const Pins pins, Pin(spec));
  BH_ASSIGN(const Names homes, Having(&Layer::home, pins.root, spec.layers));
  VolumeSources sources{
      Beneath(&Layer::workspace, volume.base().workspace(), pins.workspace, spec.layers),
      Beneath(&Layer::home, volume.base().home(), homes, spec.layers)};
  sources.workspace.insert(sources.workspace.begin(), volume.workspace());
  sources.home.insert(sources.home.begin(), volume.home());
  return sources;
}

Names LayersUnder(const Volume& volume) {
  const Pins pins = ReadPins(volume);
  Names names = RootsWithInstalls(volume);
  names.insert(names.end(), pins.root.begin(), pins.root.end());
  names.insert(names.end(), pins.workspace.begin(), pins.workspace.end());
  return names;
}

Names RootsWithInstalls(const Volume& volume) {
  std::set<std::string> names;
  for (const Volume& layer : {volume, volume.base()}) {
    for (const std::string& name : NamesIn(layer.roots())) {
      if (HasContent(layer.root(name))) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

Names RootUnder(const Volume& volume) { return ReadPins(volume).root; }

VolumeLayers VolumeLayersOf(const Volume& volume, const fs::path& layers) {
  Pins pins = ReadPins(volume);
  std::error_code error;
  if (fs::exists(volume.whole(), error)) pins.workspace.clear();
  VolumeLayers footing{Beneath(&Layer::workspace, {}, pins.workspace, layers),
                       Beneath(&Layer::home, {}, pins.root, layers),
                       Beneath(&Layer::root, {}, pins.root, layers)};
  footing.root.emplace_back("/");
  return footing;
}

Result<void> RenameLayers(const Volume& volume, const std::function<void(std::string&)>& rename) {
  Pins pins = ReadPins(volume);
  std::error_code error;
  for (std::string name : NamesIn(volume.base().roots())) {
    const fs::path top = volume.base().root(name);
    rename(name);
    fs::rename(top, volume.base().root(name), error);
    if (error) return SystemError(error.value(), "cannot rename " + top.native());
  }
  std::ranges::for_each(pins.root, rename);
  std::ranges::for_each(pins.workspace, rename);
  return ReplaceFile(volume.pins(), wire::Encode(pins), false);
}

}  // namespace bulkhead::sandbox
