#include "broker/sandbox/layering.h"

#include <unistd.h>

#include <algorithm>

#include "agentlink/wire/codec.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Part = fs::path (Layer::*)() const;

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
Result<Names> Having(Part part, const Names& names, const fs::path& layers) {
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
  if (!old.workspace.empty() && !fs::is_empty(volume.workspace(), error)) wanted = old.workspace;
  if (!wanted.empty() && fs::exists(volume.whole(), error)) wanted.clear();

  Pins pins{.root = spec.root.layers};
  BH_ASSIGN(pins.workspace, Having(&Layer::workspace, wanted, spec.layers));
  if (pins != old) BH_TRY(ReplaceFile(volume.pins(), wire::Encode(pins), false));
  return pins;
}

Result<supervisor::Overlay> OverlayOf(Part part, const Names& names, const LifeSpec& spec) {
  supervisor::Overlay overlay{.work = (Layer{Volume{spec.volume}.work()}.*part)(),
                              .passing = spec.agent.fresh || spec.is_bake};
  for (const std::string& name : names)
    overlay.layers.push_back((Layer{spec.layers / name}.*part)());
  std::error_code error;
  fs::create_directories(overlay.work, error);
  if (error) return SystemError(error.value(), "cannot create " + overlay.work);
  return overlay;
}

}  // namespace

Result<Stacks> PrepareStacks(const LifeSpec& spec, uid_t uid, gid_t gid) {
  const Volume volume{spec.volume};
  BH_TRY(PrepareVolume(volume, uid, gid));
  BH_ASSIGN(const Pins pins, Pin(spec));
  BH_ASSIGN(const Names homes, Having(&Layer::home, pins.root, spec.layers));
  BH_ASSIGN(const Names roots, Having(&Layer::root, pins.root, spec.layers));

  Stacks stacks{.workspace = {volume.workspace()}, .home = {volume.home()}};
  if (!pins.workspace.empty()) {
    BH_ASSIGN(stacks.workspace.overlay, OverlayOf(&Layer::workspace, pins.workspace, spec));
  }
  if (!homes.empty()) {
    BH_ASSIGN(stacks.home.overlay, OverlayOf(&Layer::home, homes, spec));
  }
  if (roots.empty() && !spec.is_bake) return stacks;

  BH_ASSIGN(supervisor::Overlay overlay, OverlayOf(&Layer::root, roots, spec));
  if (spec.root.is_image && !roots.empty()) {
    overlay.base = std::move(overlay.layers.back());
    overlay.layers.pop_back();
  }
  const fs::path top = spec.is_bake ? Layer{volume.folder}.root() : volume.root(roots.front());
  BH_TRY(PrepareFolder(top, uid, gid));
  stacks.root = {top, std::move(overlay)};
  return stacks;
}

Result<Sources> PrepareSources(const LifeSpec& spec) {
  const Volume volume{spec.volume};
  BH_TRY(PrepareVolume(volume, geteuid(), getegid()));
  BH_ASSIGN(const Pins pins, Pin(spec));
  BH_ASSIGN(const Names homes, Having(&Layer::home, pins.root, spec.layers));
  Sources sources{{volume.workspace()}, {volume.home()}};
  for (const std::string& name : pins.workspace) {
    sources.workspace.push_back(Layer{spec.layers / name}.workspace());
  }
  for (const std::string& name : homes) sources.home.push_back(Layer{spec.layers / name}.home());
  return sources;
}

Names LayersUnder(const Volume& volume) {
  Pins pins = ReadPins(volume);
  pins.root.insert(pins.root.end(), pins.workspace.begin(), pins.workspace.end());
  return std::move(pins.root);
}

}  // namespace bulkhead::sandbox
