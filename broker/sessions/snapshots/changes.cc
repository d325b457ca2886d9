#include "broker/sessions/snapshots/changes.h"

#include "base/fs/compare.h"
#include "base/units.h"

namespace bulkhead::snapshots {
namespace {

constexpr uint64_t kLargestContent = kMiB;
constexpr uint64_t kPageBytes = kMiB;

using Found = std::optional<LayeredFolder::Entry>;

uint32_t GitModeOf(const LayeredFolder::Entry& entry) {
  if (entry.is_symlink()) return S_IFLNK;
  return S_IFREG | ((entry.status.st_mode & S_IXUSR) != 0 ? 0755 : 0644);
}

class TreeComparison {
 public:
  explicit TreeComparison(const Diff& diff) : diff_(diff) {
    if (diff.after) passed_ = diff.after->data;
  }

  std::vector<FileChange> TakeChanges() { return std::move(changes_); }

  Result<void> Compare(const LayeredFolder& before, const LayeredFolder& after,
                       const fs::path& folder) {
    if (before.HasSameLayersAs(after)) return {};
    BH_ASSIGN(const std::vector<std::string> names, NamesInEither(before, after));
    for (const std::string& name : names) {
      if (bytes_ >= kPageBytes) break;
      if (name == ".git" && !diff_.all.value_or(false)) continue;
      const fs::path path = folder / name;
      // Paths compare part by part, which is the order of this walk.
      const bool is_new = path > passed_;
      if (is_new) {
        const Result<void> noted = Note(path, before.Find(name), after.Find(name));
        // The agent may be running, and the file gone already.
        if (!noted && noted.error().code != Code::kNotFound) return noted;
      } else if (!(passed_.native() + '/').starts_with(path.native() + '/')) {
        continue;
      }
      BH_ASSIGN(const LayeredFolder old_inner, before.Enter(name));
      BH_ASSIGN(const LayeredFolder new_inner, after.Enter(name));
      BH_TRY(Compare(old_inner, new_inner, path));
    }
    return {};
  }

 private:
  Result<void> Note(const fs::path& path, const Result<Found>& was, const Result<Found>& is) {
    if (!was || !is) return (was ? is : was).error();
    const Found before = IfContent(*was);
    const Found after = IfContent(*is);
    BH_ASSIGN(const bool is_same, AreSame(before, after));
    if (is_same) return {};
    FileChange change{{path}};
    BH_ASSIGN(change.before, Describe(before));
    BH_ASSIGN(change.after, Describe(after));
    bytes_ += path.native().size() + 64;
    changes_.push_back(std::move(change));
    return {};
  }

  Result<std::optional<FileVersion>> Describe(const Found& entry) {
    if (!entry) return std::nullopt;
    FileVersion version{GitModeOf(*entry), static_cast<uint64_t>(entry->status.st_size)};
    if (!diff_.content.value_or(false) || version.size > kLargestContent) return version;
    Result<std::string> content = std::string();
    if (entry->is_symlink()) {
      content = entry->ReadLink();
    } else {
      BH_ASSIGN(const Fd file, entry->OpenFile());
      content = ReadAll(file.get(), kLargestContent);
    }
    if (!content && content.error().code == Code::kTooLarge) return version;
    if (!content) return content.error();
    bytes_ += content->size();
    version.content = {std::move(*content)};
    return version;
  }

  const Diff& diff_;
  fs::path passed_;
  std::vector<FileChange> changes_;
  uint64_t bytes_ = 0;
};

}  // namespace

Result<std::vector<FileChange>> FindChanges(const std::vector<fs::path>& before,
                                            const std::vector<fs::path>& after, const Diff& diff) {
  BH_ASSIGN(const LayeredFolder old_tree, LayeredFolder::Open(before));
  BH_ASSIGN(const LayeredFolder new_tree, LayeredFolder::Open(after));
  TreeComparison comparison(diff);
  BH_TRY(comparison.Compare(old_tree, new_tree, {}));
  return comparison.TakeChanges();
}

}  // namespace bulkhead::snapshots
