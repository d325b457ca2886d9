#pragma once

// Describes a folder as a manifest, less what the user or git leaves out, and remembers the digests
// of its files.

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/artifact/transfer.h"
#include "base/path.h"
#include "base/result.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::artifact {

// Remembers the digests of a folder's files from the last time that it was stored, so that a file
// is read again only if the kernel says that it has changed.
//
// It leaves out every file whose next change might not show in its `ctime`. It never fails: a cache
// that cannot be read or written only knows nothing.
class DigestCache {
 public:
  // The cache is kept in an agent's $HOME. There is none on the host, or for a folder that holds
  // it.
  static std::optional<DigestCache> For(const fs::path& folder);
  // Whether each write to a file in this folder, even through a new mapping, moves its `ctime`.
  static bool CanTrust(int folder);

  explicit DigestCache(fs::path file) : file_(std::move(file)) {}

  // For each file, in the same order each time: Find, read it if that gives nothing, and Note.
  std::optional<Digest> Find(const struct stat& status);
  void Note(const struct stat& status, std::string_view name, const Digest& digest);

  // Replaces the stored digests with those that have been noted.
  void Save();

 private:
  struct Known {
    static Known Of(const struct stat& status, const Digest& digest);

    std::array<uint64_t, 5> stamp;  // Inode, device, size, and both times.
    Digest digest;
  };

  void Begin();
  void ListSharedMappings();

  fs::path file_;
  uint64_t work_ = 0;              // How much reading the files so far are worth.
  std::optional<uint64_t> begun_;  // When that became enough, in nanoseconds.
  std::vector<Known> old_;         // By stamp.
  std::vector<Known> noted_;
  // The files that some process has mapped. They go by name too, since some kernels show an
  // overlay's mapped file with another inode than `stat` does.
  std::set<uint64_t> mapped_inodes_;
  std::set<std::string, std::less<>> mapped_names_;
};

// Hashes what is in `folder`, which is open at `path`, and returns its manifest.
Result<std::string> Walk(int folder, const fs::path& path, const PutOptions& options,
                         DigestCache* cache = nullptr);

// The size of a manifest together with all its files.
Result<uint64_t> StreamLength(std::string_view manifest);

}  // namespace bulkhead::artifact
