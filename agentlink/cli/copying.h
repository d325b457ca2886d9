#pragma once

// The two halves of `bulkhead cp`. One runs on the host and the other in the sandbox, as the hidden
// command `agentlink copy`, so an image needs no tar or shell. Between them goes a line that
// describes the item, and then its stream as an artifact.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agentlink/artifact/transfer.h"
#include "agentlink/artifact/unpack.h"
#include "base/fs/content.h"
#include "base/path.h"

namespace bulkhead::cli {

// `source` may be a symlink; those inside a folder are copied as symlinks.
Result<void> SendCopy(const fs::path& source, const artifact::PutOptions& options,
                      const ByteSink& sink);

// Receives a copy. It trusts nothing in the stream, which has no say in where the item goes.
// Nothing appears until all of the item has come.
class CopyReceiver {
 public:
  // As with cp, the item goes into `destination` under `name` if that is a folder, and otherwise
  // takes its place.
  CopyReceiver(fs::path destination, std::string name, artifact::GetOptions options = {})
      : destination_(std::move(destination)),
        name_(std::move(name)),
        options_(std::move(options)) {}

  Result<void> Write(std::string_view bytes);
  Result<void> Finish();

 private:
  Result<void> Begin();
  Result<void> BoundManifest(std::string_view bytes);

  fs::path destination_;
  std::string name_;
  artifact::GetOptions options_;
  std::string header_;
  std::unique_ptr<artifact::StagingFolder> stage_;
  std::optional<artifact::ArtifactUnpacker> unpacker_;
  std::optional<artifact::ManifestReader> manifest_;  // Only for a folder.
  uint64_t manifest_size_ = 0;
  uint64_t lacking_ = 0;
};

// The name of a copy of `source`. For "src/." it is ".", which copies what is in the folder.
std::string CopyName(fs::path source);

// The command lines that run each half in a sandbox, on stdout and on stdin.
std::vector<std::string> SendCopyCommand(const std::string& source,
                                         const artifact::PutOptions& options);
std::vector<std::string> ReceiveCopyCommand(const std::string& destination,
                                            const std::string& name);
// `agentlink copy WORDS`. Gives the exit code.
int CopyMain(const std::vector<std::string>& words);

}  // namespace bulkhead::cli
