#pragma once

// Writes the archive of an export or a backup. Everything here blocks.

#include <map>
#include <memory>
#include <set>

#include "base/fs/layered_folder.h"
#include "base/path.h"
#include "broker/sessions/snapshots/bundle.h"

struct archive;
struct archive_entry;

namespace bulkhead::snapshots {

class Packer {
 public:
  enum class Tar { kGnu, kPax };  // Only the second keeps holes, and times to the nanosecond.

  // The file must not exist, and does not until Finish. Wherever one of `masked` stands in what is
  // added, the file has asterisks.
  static Result<std::unique_ptr<Packer>> Create(const fs::path& file, Tar tar,
                                                std::vector<std::string> masked,
                                                std::stop_token stop);
  Packer(fs::path file, Tar tar, std::vector<std::string> masked, std::stop_token stop);
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;
  ~Packer();

  // Adds `folder` as `path`, but for what would be `passed_over`.
  Result<void> AddTree(const fs::path& folder, const std::string& path,
                       const std::string& passed_over = "");
  // The artifacts and layers that a snapshot needs, unless the archive has them.
  Result<void> AddNeeds(const Snapshot& snapshot, const SharedStores& stores);
  Result<void> AddBytes(const std::string& path, std::string_view bytes);

  // Files are known by their inodes, so call this before any that was added may be removed.
  void ForgetHardLinks() { first_paths_.clear(); }

  // Ends the file with `index`, if there is one, and the label, syncs it and gives it its name.
  // Gives its size.
  Result<uint64_t> Finish(BundleLabel label, std::string_view index = {});

  // The first few files in which something was overwritten.
  const std::vector<std::string>& masked_files() const { return masked_files_; }

 private:
  using Entry = LayeredFolder::Entry;

  Result<void> Open();
  Result<void> Publish();
  Result<void> AddArtifact(const storage::BlobStore& blobs, const storage::StoredArtifact& stored);
  Result<void> AddFolder(const LayeredFolder& folder, const std::string& path,
                         const std::string& passed_over);
  Result<void> AddFile(const Entry& entry, const std::string& path);
  archive_entry* NewHeader(const std::string& path, const struct stat& status);
  Result<void> BeginFile(const std::string& path, uint64_t size);
  Result<void> WriteHeader();
  Result<void> Write(std::string_view bytes);
  Result<void> Check(int64_t status) const;
  std::string Masked(std::string text) const;

  fs::path name_;
  fs::path draft_;  // Where the file system cannot make a file without a name.
  Fd file_;
  Tar tar_;
  std::vector<std::string> secrets_;
  std::stop_token stop_;
  std::unique_ptr<archive, int (*)(archive*)> writer_;
  std::unique_ptr<archive_entry, void (*)(archive_entry*)> header_;
  OverlayMarks marks_;
  std::set<std::string> needs_added_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_paths_;
  std::vector<std::string> masked_files_;
};

}  // namespace bulkhead::snapshots
