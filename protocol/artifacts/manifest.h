#pragma once

// The canonical description of a tree; docs/reference/wire.md gives its grammar. A tree has exactly
// one manifest, and a valid manifest names nothing outside its tree.

#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::artifact {

inline constexpr size_t kMaxPath = 4095;  // Also of a symlink's target.
inline constexpr size_t kMaxDepth = 256;  // Walking and unpacking hold a descriptor a level.

struct ManifestEntry {
  enum class Type : char { kFolder = 'd', kFile = 'f', kExecutable = 'x', kSymlink = 'l' };

  bool is_file() const { return type == Type::kFile || type == Type::kExecutable; }
  const char* name() const { return path.c_str() + (path.rfind('/') + 1); }
  size_t depth() const;  // How many folders of the tree it is in.

  bool operator==(const ManifestEntry&) const = default;

  Type type = Type::kFolder;
  std::string path;
  Digest digest;  // These two are a file's.
  uint64_t size = 0;
  std::string target;  // A symlink's.
};

class ManifestWriter {
 public:
  ManifestWriter();

  // In the manifest's order: a folder, then what is in it by the bytes of the names.
  void Add(const ManifestEntry& entry);
  std::string Finish() &&;

 private:
  std::string manifest_;
};

// Checks a manifest as it arrives, in constant memory.
class ManifestReader {
 public:
  explicit ManifestReader(uint64_t max_entries = UINT64_MAX) : max_entries_(max_entries) {}

  // Takes the next entry off the front of `bytes`. Gives nothing when they run out first, or at
  // the end of the manifest, which leaves what follows it in `bytes`.
  Result<std::optional<ManifestEntry>> Next(std::string_view& bytes);

  bool ended() const { return ended_; }
  uint64_t content_size() const { return content_size_; }  // Of the files so far.

 private:
  Result<std::optional<ManifestEntry>> Take(std::string_view record);
  Result<std::optional<ManifestEntry>> Admit(ManifestEntry entry);
  Result<void> CheckPlace(std::string_view path) const;

  uint64_t max_entries_;
  std::string record_;                    // As much of the next one as has come.
  std::optional<ManifestEntry> symlink_;  // Its target is the next record.
  std::string last_path_;
  bool last_is_folder_ = false;
  uint64_t entries_ = 0;
  uint64_t content_size_ = 0;
  bool begun_ = false;
  bool ended_ = false;
};

// What a tree is named by, given the SHA-256 of its manifest.
inline Digest TreeDigest(const Digest& manifest) { return manifest.Inverted(); }

}  // namespace bulkhead::artifact
