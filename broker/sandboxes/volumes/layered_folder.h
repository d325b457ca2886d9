#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace bulkhead::sandbox {

inline constexpr const char* kOpaqueAttribute = "user.overlay.opaque";

// One folder of a stack of layers, as an overlay would show it. It is for trees that an agent has
// had, or still has: it follows no symlink, and opens up for the while what shuts its owner out.
class LayeredFolder {
 public:
  struct Entry {
    // It stands for the removal of what lower layers have.
    bool is_whiteout() const { return S_ISCHR(status.st_mode) && status.st_rdev == 0; }
    bool is_folder() const { return S_ISDIR(status.st_mode); }
    bool is_file() const { return S_ISREG(status.st_mode); }
    bool is_symlink() const { return S_ISLNK(status.st_mode); }

    std::string name;
    struct stat status {};
    int folder = -1;   // Open for as long as the LayeredFolder.
    size_t layer = 0;  // An index in the paths that were opened.
  };

  // The uppermost first. Those that do not exist are passed over.
  static Result<LayeredFolder> Open(const std::vector<std::filesystem::path>& layers);

  bool exists() const { return !parts_.empty(); }
  const struct stat& status() const;  // It must exist.
  // Whether it would hide a folder of its name in a layer beneath all of these.
  bool is_opaque() const { return is_opaque_; }
  bool HasSameLayersAs(const LayeredFolder& other) const;

  // In order, whiteouts too.
  Result<std::vector<std::string>> Names() const;
  std::optional<Entry> Find(const std::string& name) const;
  // One that does not exist, unless `name` is a folder.
  Result<LayeredFolder> Enter(const std::string& name) const;

  static Result<Fd> OpenFile(const Entry& entry);
  static Result<std::string> ReadLink(const Entry& entry);

 private:
  class Part;

  std::vector<std::shared_ptr<Part>> parts_;
  bool is_opaque_ = false;
  int depth_ = 0;
};

// Of two regular files.
Result<bool> HaveSameContent(const LayeredFolder::Entry& one, const LayeredFolder::Entry& other);

// The entry if it is a file or a symlink. Folders count only by what is in them, and FIFOs, sockets
// and whiteouts not at all.
std::optional<LayeredFolder::Entry> IfContent(std::optional<LayeredFolder::Entry> entry);

// Whether git would see no change between two results of IfContent.
Result<bool> AreSame(const std::optional<LayeredFolder::Entry>& one,
                     const std::optional<LayeredFolder::Entry>& other);

}  // namespace bulkhead::sandbox
