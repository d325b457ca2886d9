#pragma once

// Reads a tree from the top down: a plain one, or a stack of layers as overlayfs would show it.
// The tree may be hostile, and may change meanwhile. No symlink in it is followed, each folder is
// reached by a descriptor, and an entry that vanishes is left out.

#include <fcntl.h>
#include <sys/stat.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace bulkhead {

// How deep folders may be nested. A walk holds descriptors for each level.
inline constexpr size_t kDeepestFolder = 256;

// A folder in which this attribute is "y" hides the folders of its name in lower layers.
inline constexpr const char* kOpaqueAttribute = "user.overlay.opaque";

// Gives the owner of an entry whose mode is `mode` the permissions `needed`. True if it lacked
// some.
bool OpenUp(int folder, const std::string& name, mode_t mode, mode_t needed);

// How a tree is read. The defaults are for a tree that an agent has had.
struct TreeAccess {
  enum class Skips { kNothing, kForbidden, kUnreadable };  // Forbidden: another user's.

  // A folder whose mode shuts out its owner is opened up while it is read, and then closed again.
  bool opens_closed = true;
  bool closes_again = true;
  Skips skips = Skips::kNothing;  // Which failures leave an entry out, instead of being errors.
  bool is_sorted = true;          // Unsorted, a single layer is walked in constant memory.
  size_t deepest = kDeepestFolder;
  // The top's path, with a slash. If it is given, errors name whole paths, and not base names.
  std::string shown;
};

// One folder of a tree.
class LayeredFolder {
 public:
  struct Entry {
    // A whiteout stands for the removal of what lower layers have under its name.
    bool is_whiteout() const { return S_ISCHR(status.st_mode) && status.st_rdev == 0; }
    bool is_folder() const { return S_ISDIR(status.st_mode); }
    bool is_file() const { return S_ISREG(status.st_mode); }
    bool is_symlink() const { return S_ISLNK(status.st_mode); }

    // Both fail with kNotFound if the entry has since vanished, or become something else.
    Result<Fd> OpenFile(bool closes_again = true) const;
    Result<std::string> ReadLink() const;

    std::string name;
    struct stat status {};
    int folder = -1;   // The folder that holds it, open for as long as the LayeredFolder lasts.
    size_t layer = 0;  // An index in the layers that were opened.
  };
  using MaybeEntry = std::optional<Entry>;

  // Opens the top of a tree. `layers` start from `parent`, the uppermost first, and those that are
  // missing are passed over. A layer may itself be a symlink only if its path ends with a slash.
  static Result<LayeredFolder> Open(const std::vector<fs::path>& layers, TreeAccess access = {},
                                    int parent = AT_FDCWD);

  bool exists() const { return !parts_.empty(); }
  // These two are of the uppermost layer, so the folder must exist.
  int fd() const;
  const struct stat& status() const;
  const std::string& path() const { return path_; }  // From the top: "", or "a/b/".
  size_t depth() const { return depth_; }            // 0 for the top.
  // Whether it would hide a folder of its name in a layer beneath all of these.
  bool IsOpaque() const;
  bool HasSameLayersAs(const LayeredFolder& other) const;

  // The sorted names in all its layers, those of whiteouts too.
  Result<std::vector<std::string>> Names() const;
  // The entry of that name in the uppermost layer that has one. It may be a whiteout.
  Result<MaybeEntry> Find(const std::string& name) const;
  // Gives a folder that does not exist, unless `name` is a folder. Fails with kTooLarge below
  // TreeAccess::deepest.
  Result<LayeredFolder> Enter(const std::string& name) const;

  // Visits each entry of this folder.
  Result<void> ForEach(const std::function<Result<void>(const Entry&)>& visit) const;
  // Visits every entry below this folder. If the entry is a folder and `visit` gives true, its
  // contents come next. `leave` is called at the end of each folder, this one included.
  using Visitor = std::function<Result<bool>(const LayeredFolder& folder, const Entry& entry)>;
  Result<void> Walk(const Visitor& visit,
                    const std::function<Result<void>()>& leave = nullptr) const;

 private:
  struct Part;  // The folder in one layer.

  // Adds a part unless `name` is no folder, and gives the type of what is there.
  Result<mode_t> AddPart(int parent, const std::string& name, size_t layer, std::string_view shown);
  std::string Shown(const std::string& name) const;
  Result<void> UnlessSkipped(const Error& error) const;
  Result<void> ListingFailed(const Error& error) const;

  std::vector<std::shared_ptr<const Part>> parts_;
  TreeAccess access_;
  std::string path_;
  size_t depth_ = 0;
  bool covers_non_folder_ = false;  // A lower layer has something else under its name.
};

}  // namespace bulkhead
