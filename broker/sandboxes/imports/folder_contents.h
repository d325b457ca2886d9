#pragma once

// Lists what a copy of a host folder will hold, and makes the copy.

#include <sys/stat.h>

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/path.h"
#include "base/result.h"
#include "broker/sandboxes/imports/job.h"

namespace bulkhead::imports {

// A text that changes whenever a file is written or replaced.
std::string Stamp(const struct stat& status);

// The stamp of each original in one copy of a folder, so that the next copy can share the files
// that have not changed. They are kept in a file beside the copy, which must never change.
class Stamps {
 public:
  // Empty if `copy` has none, or is not `owner`'s.
  static Stamps Of(const fs::path& copy, uid_t owner);

  // The copy's file `name`, if it was made from a file that was as `original` is.
  std::optional<fs::path> Unchanged(const std::string& name, const struct stat& original) const;

  void Note(const std::string& name, const struct stat& original);
  Result<void> SaveBeside(const fs::path& copy) const;

 private:
  fs::path copy_;
  std::unordered_map<std::string, std::string> by_name_;
};

// Listing reads no content, so it also tells cheaply whether an earlier copy is still good.
class FolderContents {
 public:
  struct Entry {
    bool is_folder() const { return S_ISDIR(status.st_mode); }

    std::string name;    // In the copy.
    std::string source;  // Empty for a file that is made up.
    struct stat status {};
    std::string text;  // A symlink's target, or the content of a file that is made up.
  };

  // Fails unless `folder` is one, outside the job's `home`. It is the first entry, named "".
  static Result<FolderContents> Of(const fs::path& folder, const ImportJob& job);

  const Entry& top() const { return entries_.front(); }
  size_t size() const { return entries_.size(); }
  bool Has(const fs::path& source) const;  // A path without symlinks.

  // What a folder holds, by name, without following symlinks: its files, folders and symlinks,
  // but never $BULKHEAD_HOME nor the contents of a /proc or /sys.
  Result<std::vector<Entry>> Read(const Entry& folder);
  // Describes one file or folder that the user has named, so a symlink is followed.
  Result<std::optional<Entry>> Find(const fs::path& source, std::string name) const;

  // A folder goes before what it holds. Of two entries with one name, the later counts.
  Result<void> Add(Entry entry);
  Result<void> AddContents(const Entry& folder);  // To any depth.
  Result<void> AddMadeUp(std::string name, std::string content);
  void RemoveLast() { entries_.pop_back(); }

  std::string Key() const;
  // Copies the entries into the job's folder.
  // A file that was deleted since is left out, unless it is `needed`.
  // Files that are unchanged since an `earlier` copy are shared with it.
  Result<void> Copy(const std::function<bool(const Entry&)>& needed = nullptr,
                    const Stamps& earlier = {}) const;
  Stamps FileStamps() const;

 private:
  explicit FolderContents(const ImportJob& job) : meter_(job) {}

  ImportMeter meter_;
  fs::path home_;  // Without symlinks.
  struct stat home_status_ {};
  std::vector<Entry> entries_;
};

}  // namespace bulkhead::imports
