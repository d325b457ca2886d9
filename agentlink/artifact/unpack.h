#pragma once

// Turns an artifact's stream into a staging folder's item. It trusts nothing but the digest.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/artifact/staging_folder.h"
#include "agentlink/artifact/symlink_check.h"
#include "agentlink/artifact/transfer.h"
#include "base/fs/folder_sink.h"
#include "protocol/artifacts/manifest.h"
#include "protocol/wire/messages.h"

namespace bulkhead::artifact {

class ArtifactUnpacker {
 public:
  // `executable` counts only if the artifact is a single file.
  ArtifactUnpacker(StagingFolder& stage, const Digest& digest, wire::ArtifactKind kind,
                   uint64_t stream_length, bool executable, GetOptions options = {});

  Result<void> Write(std::string_view bytes);
  // Installs the item, if all of it came.
  Result<void> Finish();

 private:
  Result<void> ReadManifest(std::string_view& bytes);
  Result<void> Advance();
  Result<void> Make(const FolderSink& folder, const char* name);
  Result<void> MakeSymlink(const FolderSink& folder, const char* name);
  Error Mismatch() const;
  Error Unwritable(std::string_view verb, const Error& error) const;
  std::string Shown() const;

  StagingFolder& stage_;
  Digest digest_;
  bool is_tree_;
  GetOptions options_;
  ManifestReader checker_;
  std::string manifest_;
  ManifestReader reader_;
  std::string_view unread_;          // The rest of the manifest.
  std::vector<FolderSink> folders_;  // From the top of the tree down to the entry's.
  ManifestEntry entry_;
  Fd file_;  // The entry, while it lacks content.
  uint64_t lacking_ = 0;
  Sha256 hash_;
  bool begun_ = false;
  std::optional<SymlinkCheck> symlink_check_;  // Made at the first symlink.
  std::vector<LeftOutSymlink> left_out_;
};

}  // namespace bulkhead::artifact
