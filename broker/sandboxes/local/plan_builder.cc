#include "broker/sandboxes/local/plan_builder.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"

namespace bulkhead::sandbox {
namespace {

using supervisor::MountPoint;
using supervisor::MountShape;

// Without dots or a slash at its end.
fs::path Tidy(const fs::path& path) {
  const fs::path normal = path.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

}  // namespace

void PlanBuilder::Add(std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) words_.emplace_back(word);
}

std::string PlanBuilder::Input(std::string content) {
  plan_.inputs.push_back(std::move(content));
  return std::to_string(supervisor::kFirstInputFd + plan_.inputs.size() - 1);
}

void PlanBuilder::Keep(const fs::path& from, std::optional<supervisor::Overlay> overlay,
                       const fs::path& to) {
  ReserveMountPoint(to, true, Chosen::kByUs);
  mounted_.back().kept = kept_.size();
  kept_.push_back({{.from = from, .overlay = std::move(overlay)}, words_.size() + 1});
  Add({"--bind", from.native(), to.native()});
}

void PlanBuilder::Share(const fs::path& path) {
  ReserveMountPoint(path, IsFolder(path), Chosen::kByUs);
  Add({"--ro-bind-try", path.native(), path.native()});
}

void PlanBuilder::Show(const fs::path& from, const fs::path& to, Chosen chosen) {
  ReserveMountPoint(to, IsFolder(from), chosen);
  Add({"--ro-bind", stage_ ? Stage({.from = from}) : from.native(), Tidy(to).native()});
}

void PlanBuilder::CoverWithEmptyFile(const fs::path& path) {
  ReserveMountPoint(path, false, Chosen::kByUser);
  Add({"--ro-bind-data", Input(""), path.native()});
}

void PlanBuilder::Tmpfs(const fs::path& at, uint64_t size) {
  ReserveMountPoint(at, true, Chosen::kByUs);
  if (stage_) return Add({"--bind", Stage({.tmpfs_size = size}), at.native()});
  Add({"--perms", "1777", "--size", std::to_string(size), "--tmpfs", at.native()});
}

void PlanBuilder::Special(std::string_view option, const fs::path& at) {
  ReserveMountPoint(at, true, Chosen::kByUs);
  Add({option, at.native()});
}

void PlanBuilder::File(const fs::path& path, std::string content) {
  if (AddToScaffold(path, {.shape = MountShape::kFile, .content = content})) return;
  Add({"--perms", "0644", "--file", Input(std::move(content)), path.native()});
}

void PlanBuilder::Symlink(const fs::path& path, const std::string& target, Chosen chosen) {
  MountPoint place{
      .shape = MountShape::kSymlink, .content = target, .displaces = chosen == Chosen::kByUs};
  if (place.displaces ? AddToScaffold(path, place) : Reserve(path, place)) return;
  Add({"--symlink", target, path.native()});
}

supervisor::WardenPlan PlanBuilder::Finish(const fs::path& bwrap, const fs::path& lock,
                                           const std::vector<std::string>& command) && {
  for (Kept& kept : kept_) {
    const bool needs_warden = kept.staged.overlay || !kept.staged.places.empty();
    if (needs_warden) plan_.lock = lock;
    if (needs_warden || stage_) words_[kept.word] = Stage(std::move(kept.staged));
  }
  // The options go by descriptor, which keeps them out of the host's process list.
  std::string options;
  for (const std::string& word : words_) options.append(word).push_back('\0');
  plan_.argv = {bwrap, "--args", Input(std::move(options))};
  plan_.argv.insert(plan_.argv.end(), command.begin(), command.end());
  return std::move(plan_);
}

bool PlanBuilder::Reserve(const fs::path& path, MountPoint place) {
  const auto around = std::find_if(mounted_.rbegin(), mounted_.rend(),
                                   [&](const Mounted& mount) { return IsWithin(path, mount.at); });
  if (around == mounted_.rend()) return false;
  const std::optional<size_t> kept = around->kept;
  if (!kept) return false;
  place.path = Tidy(path).lexically_relative(around->at);
  supervisor::Staged& staged = kept_[*kept].staged;
  // There it costs the volume nothing, and stays out of a template that is being baked.
  if (place.displaces && around->at == "/" && staged.overlay) {
    staged.overlay->scaffold.push_back(place);
  }
  staged.places.push_back(std::move(place));
  return true;
}

void PlanBuilder::ReserveMountPoint(const fs::path& at, bool is_folder, Chosen chosen) {
  Reserve(at, {.shape = is_folder ? MountShape::kFolder : MountShape::kFile,
               .displaces = chosen == Chosen::kByUs});
  mounted_.push_back({Tidy(at)});
}

bool PlanBuilder::AddToScaffold(const fs::path& path, MountPoint place) {
  if (kept_.empty() || mounted_.front().at != "/") return false;
  std::optional<supervisor::Overlay>& overlay = kept_.front().staged.overlay;
  BH_CHECK(overlay.has_value());
  place.path = path.relative_path();
  overlay->scaffold.push_back(std::move(place));
  return true;
}

std::string PlanBuilder::Stage(supervisor::Staged staged) {
  staged.at = Format("{}/{}", supervisor::kStage, plan_.staged.size());
  return plan_.staged.emplace_back(std::move(staged)).at;
}

}  // namespace bulkhead::sandbox
